#include "tools/vfio/protocol.h"

#include "ipc/explain.h"
#include "mem/extent.h"
#include "pci/memory.h"
#include "tools/cli/report.h"
#include "util/os.h"

#include <linux/vfio.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { IS_REPLY = 0x1, TYPE_MASK = 0xf, WANTS_NO_REPLY = 0x10, IS_ERROR = 0x20 };

/* A machine has less than this of ROMs and of graphics memory, which QEMU does not share. */
#define LEAST_RAM_BYTES (64 * MIB)

struct call {
	struct server *server;
	void *body;
	uint32_t length; /* of the request's, and then of the reply's */
	struct message_fds *fds;
};

/* What a client can take is of no interest, as the server sends it nothing unasked. */
static int agree_on_version(struct call *call)
{
	static const char offer[] = "{\"capabilities\":{\"max_msg_fds\":" TEXT(
		MESSAGE_MAX_FDS) ",\"max_data_xfer_size\":" TEXT(MAX_ACCESS_BYTES) "}}";
	struct {
		uint16_t major, minor;
		char text[];
	} *version = call->body;

	if (version->major)
		return refuse(-ENOTSUP,
			      "the client has version %u of the protocol, and the server 0",
			      version->major);
	version->minor = (uint16_t)min_u64(version->minor, 1);
	memcpy(version->text, offer, sizeof(offer));
	call->length = sizeof(*version) + sizeof(offer);
	call->server->has_version = true;
	return 0;
}

/* ---- Memory ---- */

struct map_request {
	uint32_t size, flags;
	uint64_t offset, physical, length;
};

struct unmap_request {
	uint32_t size, flags;
	uint64_t physical, length;
};

static void release(const struct dma_map *map)
{
	scoped_claims_lock();
	extent_put(map->extent);
	munmap(to_pointer(map->address), map->length);
}

/* Peers map the same file, and so copy to the guest's pages and from them with no help. */
static int map_file(struct function *function, const struct map_request *request, int fd)
{
	struct stat status;

	if (fstat(fd, &status) || request->offset > (uint64_t)status.st_size ||
	    request->length > (uint64_t)status.st_size - request->offset)
		return refuse(-EINVAL, "the file of the guest's memory is too short");

	void *start =
		mmap(NULL, request->length, READ_WRITE, MAP_SHARED, fd, (off_t)request->offset);

	if (start == MAP_FAILED)
		return refuse_system(-errno, "map the guest's memory");

	struct dma_map map = { request->length, request->physical, (uintptr_t)start };

	/* A file that can be cut short gets no extent, and is reached by system call. */
	claims_lock();
	map.extent = extent_of_file(&(struct vma){ map.address, map.address + request->length,
						   request->offset, status.st_dev, status.st_ino },
				    fd);
	claims_unlock();

	int ret = memory_map(function, &map);

	if (ret)
		release(&map);
	return ret;
}

static int map(struct call *call)
{
	const struct map_request *request = call->body;
	bool is_ram =
		request->flags & VFIO_DMA_MAP_FLAG_READ && request->flags & VFIO_DMA_MAP_FLAG_WRITE;

	call->length = 0;
	if (request->physical + request->length <= request->physical ||
	    (request->physical | request->length) % os_page_size())
		return refuse(-EINVAL, "a part of the guest's memory is empty, wraps around, or is "
				       "not of whole pages");
	if (is_ram && !call->fds->count && request->length >= LEAST_RAM_BYTES)
		report("the guest's memory is not shared, so the adapter cannot reach it; give "
		       "QEMU all the arguments that were printed");
	return is_ram && call->fds->count
		       ? map_file(&call->server->function, request, call->fds->fd[0])
		       : 0;
}

static void unmap_range(struct function *function, struct range range)
{
	for (struct dma_map closed; memory_unmap(function, range, &closed);)
		release(&closed);
}

static int unmap(struct call *call)
{
	const struct unmap_request *request = call->body;

	if (request->flags & ~(uint32_t)VFIO_DMA_UNMAP_FLAG_ALL)
		return refuse(-ENOTSUP, "the server keeps no track of dirty pages");
	unmap_range(&call->server->function,
		    request->flags ? ALL_ADDRESSES
				   : (struct range){ request->physical,
						     request->physical + request->length });
	call->length = sizeof(*request);
	return 0;
}

/* ---- The device and its regions ---- */

#define DEVICE_INFO_BYTES (offsetof(struct vfio_device_info, num_irqs) + sizeof(uint32_t))

static int describe_device(struct call *call)
{
	*(struct vfio_device_info *)call->body =
		(struct vfio_device_info){ call->length = DEVICE_INFO_BYTES,
					   VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
					   VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS };
	return 0;
}

static uint64_t region_bytes(uint32_t index)
{
	return index == VFIO_PCI_BAR0_REGION_INDEX     ? BAR_BYTES
	       : index == VFIO_PCI_CONFIG_REGION_INDEX ? CONFIG_BYTES
						       : 0;
}

static int describe_region(struct call *call)
{
	struct vfio_region_info *info = call->body;
	uint64_t size = region_bytes(info->index);

	if (info->index >= VFIO_PCI_NUM_REGIONS)
		return refuse(-EINVAL, "there is no region %u", info->index);
	*info = (struct vfio_region_info){
		call->length = sizeof(*info),
		size ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0, info->index,
		.size = size
	};
	return 0;
}

struct region_access {
	uint64_t offset;
	uint32_t region, count;
	uint8_t data[];
};

static int access_region(struct call *call, bool writes)
{
	struct region_access *access = call->body;
	enum function_space space =
		access->region == VFIO_PCI_BAR0_REGION_INDEX ? SPACE_BAR : SPACE_CONFIG;

	if (!region_bytes(access->region) ||
	    access->count > (writes ? call->length - sizeof(*access) : MAX_ACCESS_BYTES))
		return refuse(-EINVAL, "region %u has no access of %u bytes", access->region,
			      access->count);
	call->length = (uint32_t)sizeof(*access) + (writes ? 0 : access->count);
	return writes ? function_write(&call->server->function, space, access->offset, access->data,
				       access->count)
		      : function_read(&call->server->function, space, access->offset, access->data,
				      access->count);
}

static int read_region(struct call *call)
{
	return access_region(call, false);
}

static int write_region(struct call *call)
{
	return access_region(call, true);
}

static int reset(struct call *call)
{
	function_reset(&call->server->function);
	call->server->pending = call->length = 0;
	return 0;
}

/* ---- Interrupts. The client masks them itself. ---- */

static void interrupt(struct function *function, uint32_t vector)
{
	struct server *server = container_of(function, struct server, function);

	if (server->vectors[vector] >= 0)
		os_signal(server->vectors[vector]);
	else
		server->pending |= 1ULL << vector;
}

/* QEMU wants one for errors of the bus, of which there are none. */
static uint32_t count_vectors(uint32_t index)
{
	return index == VFIO_PCI_MSIX_IRQ_INDEX ? FUNCTION_VECTORS
						: index == VFIO_PCI_ERR_IRQ_INDEX;
}

static int describe_interrupts(struct call *call)
{
	struct vfio_irq_info *info = call->body;

	if (info->index >= VFIO_PCI_NUM_IRQS)
		return refuse(-EINVAL, "there are no interrupts of kind %u", info->index);
	*info = (struct vfio_irq_info){ call->length = sizeof(*info), VFIO_IRQ_INFO_EVENTFD,
					info->index, count_vectors(info->index) };
	return 0;
}

static void set_vector(struct server *server, uint32_t vector, int fd)
{
	bool is_pending = server->pending >> vector & 1;

	os_close(&server->vectors[vector]);
	server->vectors[vector] = fd;
	server->pending &= ~(1ULL << vector);
	if (is_pending)
		interrupt(&server->function, vector);
}

static int set_interrupts(struct call *call)
{
	const struct vfio_irq_set *set = call->body;
	uint32_t count = count_vectors(set->index);
	bool ends_all =
		set->flags == (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE) && !set->count;

	call->length = 0;
	if (!ends_all && (set->flags != (VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD) ||
			  set->start > count || set->count > count - set->start))
		return refuse(
			-EINVAL,
			"the function has %d MSI-X vectors, and takes only an eventfd for each",
			FUNCTION_VECTORS);
	for (uint32_t i = 0;
	     set->index == VFIO_PCI_MSIX_IRQ_INDEX && i < (ends_all ? count : set->count); i++)
		set_vector(call->server, ends_all ? i : set->start + i,
			   ends_all ? -1 : message_take_fd(call->fds, i));
	return 0;
}

/* ---- Messages ---- */

static const struct {
	int (*handle)(struct call *call);
	uint32_t least_bytes;
} commands[] = {
	[1] = { agree_on_version, 2 * sizeof(uint16_t) },
	[2] = { map, sizeof(struct map_request) },
	[3] = { unmap, sizeof(struct unmap_request) },
	[4] = { describe_device, DEVICE_INFO_BYTES },
	[5] = { describe_region, sizeof(struct vfio_region_info) },
	[7] = { describe_interrupts, sizeof(struct vfio_irq_info) },
	[8] = { set_interrupts, sizeof(struct vfio_irq_set) },
	[9] = { read_region, sizeof(struct region_access) },
	[10] = { write_region, sizeof(struct region_access) },
	[13] = { reset },
};

static int dispatch(uint32_t command, struct call *call)
{
	if (command >= ARRAY_SIZE(commands) || !commands[command].handle)
		return refuse(-ENOTSUP, "the server does not have it");
	if (!call->server->has_version && commands[command].handle != agree_on_version)
		return refuse(-EINVAL, "the version must come first");
	return call->length < commands[command].least_bytes
		       ? refuse(-EINVAL, "it has %u bytes, and needs %u", call->length,
				commands[command].least_bytes)
		       : commands[command].handle(call);
}

bool server_handle(struct server *server, struct vfio_message *message, struct message_fds *fds)
{
	struct vfio_header *header = &message->header;
	struct call call = { server, message->body, header->size - (uint32_t)sizeof(*header), fds };
	bool wants_reply = !(header->flags & WANTS_NO_REPLY);

	if (header->flags & TYPE_MASK)
		return false;

	int ret = dispatch(header->command, &call);

	if (ret)
		tell(function_session(&server->function), "vfio-user command %u fails",
		     header->command);
	header->size = (uint32_t)sizeof(*header) + (ret ? 0 : call.length);
	header->flags = IS_REPLY | (ret ? IS_ERROR : 0);
	header->error = (uint32_t)-ret;
	return wants_reply;
}

int server_init(struct server *server, struct hca *hca, uint32_t device)
{
	memset(server->vectors, -1, sizeof(server->vectors));
	server->function.interrupt = interrupt;
	return function_init(&server->function, hca, device);
}

void server_forget_client(struct server *server)
{
	function_reset(&server->function);
	unmap_range(&server->function, ALL_ADDRESSES);
	server->pending = 0;
	server->has_version = false;
	for (uint32_t vector = 0; vector < FUNCTION_VECTORS; vector++)
		set_vector(server, vector, -1);
}
