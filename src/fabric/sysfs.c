#include "fabric/sysfs.h"

#include "base/os.h"
#include "shm/control.h"
#include "shm/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Programs read a PCI address out of the device's path. No host has this domain. */
#define PCI_BUS "devices/pci5348:00"
#define PCI_FUNCTION PCI_BUS "/5348:00:%02x.0"
#define ADAPTER PCI_FUNCTION "/infiniband/%s"

#define PATH_BYTES 256

/* Writes files under one directory at a time, and keeps the first error. */
struct builder {
	int root, error;
	const struct fabric *fabric;
	char directory[PATH_BYTES];
};

static void note(struct builder *builder, bool failed)
{
	if (failed && !builder->error)
		builder->error = -errno;
}

static PRINTF_LIKE(2, 3) void enter(struct builder *builder, const char *format, ...)
{
	char *path = builder->directory;
	size_t start = (size_t)snprintf(path, PATH_BYTES, FABRIC_TREE_NAME "/");
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + start, PATH_BYTES - start, format, arguments);
	va_end(arguments);
	if (!mkdirat(builder->root, path, 0755) || errno == EEXIST)
		return;
	for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdirat(builder->root, path, 0755);
		*slash = '/';
	}
	note(builder, mkdirat(builder->root, path, 0755));
}

struct path {
	char text[2 * PATH_BYTES];
};

static struct path path_of(const struct builder *builder, const char *name)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/%s", builder->directory, name);
	return path;
}

/* Writes over a file, and only then cuts it, so that a reader never sees it empty. */
static PRINTF_LIKE(3, 4) void put(struct builder *builder, const char *name, const char *format,
				  ...)
{
	int fd = openat(builder->root, path_of(builder, name).text, O_WRONLY | O_CREAT | O_CLOEXEC,
			0644);
	char text[PATH_BYTES];
	va_list arguments;

	va_start(arguments, format);

	size_t length = (size_t)vsnprintf(text, sizeof(text) - 1, format, arguments);

	va_end(arguments);
	length = min_u64(length, sizeof(text) - 2);
	if (length)
		text[length++] = '\n';
	note(builder, fd < 0 || write(fd, text, length) < 0 || ftruncate(fd, (off_t)length));
	os_close(&fd);
}

static PRINTF_LIKE(3, 4) void point(struct builder *builder, const char *name, const char *format,
				    ...)
{
	char target[PATH_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(target, sizeof(target), format, arguments);
	va_end(arguments);
	note(builder, symlinkat(target, builder->root, path_of(builder, name).text));
}

/* As groups of four hex digits. */
static void put_hex(struct builder *builder, const char *name, const void *value, size_t length)
{
	const uint8_t *bytes = value;
	char text[48];
	int used = 0;

	for (size_t i = 0; i < length; i += 2)
		used += snprintf(text + used, sizeof(text) - (size_t)used, "%s%02x%02x",
				 i ? ":" : "", bytes[i], bytes[i + 1]);
	put(builder, name, "%s", text);
}

static void build_gids(struct builder *builder, const char *base, const struct port *port)
{
	const char *type = fabric_is_iwarp(builder->fabric) ? "IB/RoCE v1" : "RoCE v2";

	for (unsigned i = 0; i < fabric_gid_count(builder->fabric); i++) {
		struct gid_entry entry = fabric_gid(builder->fabric, port, i);
		char name[16], netdev[IF_NAMESIZE] = "";
		bool empty = gid_is_empty(&entry.gid);

		snprintf(name, sizeof(name), "%u", i);
		enter(builder, "%s/gids", base);
		put_hex(builder, name, entry.gid.raw, sizeof(entry.gid.raw));
		enter(builder, "%s/gid_attrs/types", base);
		put(builder, name, "%s", empty ? "" : type);
		if (!empty)
			if_indextoname(entry.ifindex, netdev);
		enter(builder, "%s/gid_attrs/ndevs", base);
		put(builder, name, "%s", netdev);
	}
}

static struct path port_base(const struct fabric *fabric, uint32_t device, uint32_t number)
{
	struct path base;

	snprintf(base.text, sizeof(base.text), "sys/" ADAPTER "/ports/%u", device,
		 fabric->devices[device].name, number);
	return base;
}

static void build_port(struct builder *builder, const char *base, const struct port *port)
{
	static const char *const zero_counters[] = {
		"symbol_error",	      "link_error_recovery", "port_rcv_errors",
		"port_xmit_discards", "port_xmit_wait",
	};
	bool is_up = port->state == IBV_PORT_ACTIVE;

	enter(builder, "%s", base);
	put(builder, "state", "%u: %s", port->state, is_up ? "ACTIVE" : "DOWN");
	put(builder, "phys_state", "%u: %s", identity_physical_state(port),
	    is_up ? "LinkUp" : "Disabled");
	put(builder, "link_layer", "Ethernet");
	put(builder, "rate", PORT_RATE_TEXT);
	put(builder, "cap_mask", "0x%08x", identity_port_capabilities(builder->fabric));
	put(builder, "lid", "0x0");
	put(builder, "lid_mask_count", "0");
	put(builder, "sm_lid", "0x0");
	put(builder, "sm_sl", "0");
	enter(builder, "%s/pkeys", base);
	put(builder, "0", "0x%04x", DEFAULT_PKEY);
	enter(builder, "%s/counters", base);
	for (size_t i = 0; i < ARRAY_SIZE(zero_counters); i++)
		put(builder, zero_counters[i], "0");
	put(builder, "link_downed", "%u", (port->state_changes + 1) / 2);
	build_gids(builder, base, port);
}

static void build_pci_function(struct builder *builder, uint32_t index, const struct device *device)
{
	const uint8_t *mac = device->ports[0].mac;

	enter(builder, "sys/" PCI_FUNCTION, index);
	put(builder, "vendor", "0x%04x", PCI_VENDOR_ID);
	put(builder, "device", "0x%04x", PART_ID);
	put(builder, "class", "0x020700");
	put(builder, "numa_node", "-1");
	point(builder, "local_cpulist", "/sys/devices/system/cpu/online");
	enter(builder, "sys/" PCI_FUNCTION "/net/%s", index, device->ports[0].netdev);
	put(builder, "address", "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
	    mac[4], mac[5]);
	put(builder, "dev_port", "0");
}

static void build_device(struct builder *builder, const struct fabric *fabric, uint32_t index)
{
	const struct device *device = &fabric->devices[index];
	char uverbs[32], host[48] = "";

	snprintf(uverbs, sizeof(uverbs), "uverbs%u", index);
	gethostname(host, sizeof(host) - 1);
	build_pci_function(builder, index, device);

	enter(builder, "sys/" ADAPTER, index, device->name);
	point(builder, "device", "../../../5348:00:%02x.0", index);
	put(builder, "node_type", "%d: %s", identity_node_type(fabric),
	    fabric_is_iwarp(fabric) ? "RNIC" : "CA");
	put_hex(builder, "node_guid", &device->guid, sizeof(device->guid));
	put_hex(builder, "sys_image_guid", &device->guid, sizeof(device->guid));
	put(builder, "node_desc", "%s %s", host, device->name);
	put(builder, "fw_ver", FIRMWARE_VERSION);
	put(builder, "hw_rev", "0x%x", HARDWARE_VERSION);
	put(builder, "hca_type", HCA_TYPE);
	put(builder, "board_id", "%s", identity_board(fabric));
	for (uint32_t number = 1; number <= device->port_count; number++)
		build_port(builder, port_base(fabric, index, number).text,
			   &device->ports[number - 1]);

	enter(builder, "sys/" PCI_FUNCTION "/infiniband_verbs/%s", index, uverbs);
	point(builder, "device", "../../../5348:00:%02x.0", index);
	put(builder, "ibdev", "%s", device->name);
	put(builder, "abi_version", "1");

	enter(builder, "sys/class/infiniband");
	point(builder, device->name, "../../" ADAPTER, index, device->name);
	enter(builder, "sys/class/infiniband_verbs");
	point(builder, uverbs, "../../" PCI_FUNCTION "/infiniband_verbs/%s", index, uverbs);
	/* UCX skips an adapter whose node is not a character device that it may write to. */
	enter(builder, "dev/infiniband");
	point(builder, uverbs, "/dev/null");
}

int sysfs_build(int directory_fd, struct fabric *fabric)
{
	struct builder builder = { .root = directory_fd, .fabric = fabric };
	struct port_traffic none;

	for (uint32_t i = 0; i < fabric->device_count && !builder.error; i++)
		build_device(&builder, fabric, i);
	enter(&builder, "dev/infiniband");
	point(&builder, "rdma_cm", "/dev/null");
	enter(&builder, "sys/class/infiniband_verbs");
	put(&builder, "abi_version", "6");
	enter(&builder, "sys/class/misc/rdma_cm");
	put(&builder, "abi_version", "4");

	traffic_sum_start(&none, fabric);
	return builder.error ? builder.error : sysfs_update_counters(directory_fd, fabric, &none);
}

int sysfs_update_network_port(int directory_fd, struct fabric *fabric)
{
	struct builder builder = { .root = directory_fd, .fabric = fabric };

	build_port(
		&builder,
		port_base(fabric, port_id_device(NETWORK_PORT), port_id_number(NETWORK_PORT)).text,
		fabric_port(fabric, NETWORK_PORT));
	return builder.error;
}

int sysfs_update_counters(int directory_fd, struct fabric *fabric, const struct port_traffic *sum)
{
	struct builder builder = { .root = directory_fd, .fabric = fabric };

	for (uint32_t device = 0; device < fabric->device_count; device++) {
		for (uint32_t number = 1; number <= fabric->devices[device].port_count; number++) {
			const struct traffic *traffic = &sum->of[port_id(device, number)];
			const struct port *port = fabric_port(fabric, port_id(device, number));
			struct path base = port_base(fabric, device, number);

			/* Data is counted in words of four bytes. */
			enter(&builder, "%s/counters", base.text);
			put(&builder, "port_xmit_data", "%" PRIu64, traffic->out_bytes / 4);
			put(&builder, "port_rcv_data", "%" PRIu64, traffic->in_bytes / 4);
			put(&builder, "port_xmit_packets", "%" PRIu64,
			    load_relaxed(&traffic->out_packets));
			put(&builder, "port_rcv_packets", "%" PRIu64,
			    load_relaxed(&traffic->in_packets));
			enter(&builder, "%s/hw_counters", base.text);
			put(&builder, "out_of_buffer", "%" PRIu64,
			    load_relaxed(&port->receive_drops));
			for (enum counter counter = 0; counter < COUNTERS; counter++)
				put(&builder, counter_name(counter), "%" PRIu64,
				    load_relaxed(&port->counters[counter]));
		}
	}
	return builder.error;
}
