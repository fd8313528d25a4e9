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
	const struct sysfs *sysfs;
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

static struct sysfs_path path_of(const struct builder *builder, const char *name)
{
	struct sysfs_path path;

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
	const struct fabric *fabric = builder->sysfs->fabric;
	const char *type = fabric->settings.link == LINK_ROCE ? "RoCE v2" : "IB/RoCE v1";

	for (unsigned i = 0; i < fabric_gid_count(fabric); i++) {
		struct gid_entry entry = fabric_gid(fabric, port, i);
		char name[16], netdev[IF_NAMESIZE] = "";
		bool empty = gid_is_empty(&entry.gid);

		snprintf(name, sizeof(name), "%u", i);
		enter(builder, "%s/gids", base);
		put_hex(builder, name, entry.gid.raw, sizeof(entry.gid.raw));
		enter(builder, "%s/gid_attrs/types", base);
		put(builder, name, "%s", empty ? "" : type);
		if (!empty && entry.ifindex)
			if_indextoname(entry.ifindex, netdev);
		enter(builder, "%s/gid_attrs/ndevs", base);
		put(builder, name, "%s", netdev);
	}
}

/* A device's place among those that the program sees. */
static uint32_t position_of(const struct sysfs *sysfs, uint32_t device)
{
	return device - sysfs->devices.first;
}

static struct sysfs_path port_base(const struct sysfs *sysfs, uint16_t id)
{
	uint32_t device = port_id_device(id);
	struct sysfs_path base;

	snprintf(base.text, sizeof(base.text), "sys/" ADAPTER "/ports/%u",
		 position_of(sysfs, device), sysfs->fabric->devices[device].name,
		 port_id_number(id));
	return base;
}

static void build_port(struct builder *builder, uint16_t id)
{
	static const char *const physical_states[] = { [PHYSICAL_POLLING] = "Polling",
						       [PHYSICAL_DISABLED] = "Disabled",
						       [PHYSICAL_UP] = "LinkUp" };
	const struct sysfs *sysfs = builder->sysfs;
	const struct port *port = fabric_port(sysfs->fabric, id);
	struct port_facts facts = identity_port(sysfs->fabric, sysfs->subnet, port);
	struct link_rate rate = link_rate_of(facts.info);
	struct sysfs_path base = port_base(sysfs, id);
	uint32_t state = field_get(facts.info, PORT_STATE);
	uint32_t physical_state = field_get(facts.info, PORT_PHYSICAL_STATE);
	char name[16];

	enter(builder, "%s/pkeys", base.text);
	for (uint32_t i = 0; i < identity_pkey_count(sysfs->fabric); i++) {
		snprintf(name, sizeof(name), "%u", i);
		put(builder, name, "0x%04x", identity_pkey(sysfs->subnet, port, i));
	}
	build_gids(builder, base.text, port);
	enter(builder, "%s", base.text);
	put(builder, "link_layer", sysfs->subnet ? "InfiniBand" : "Ethernet");
	put(builder, "rate", "%g Gb/sec (%uX %s)", link_rate_mbps(rate) / 1e3, rate.lanes,
	    link_speed_name(rate.speed));
	put(builder, "cap_mask", "0x%08x", field_get(facts.info, PORT_CAPABILITIES));
	put(builder, "lid", "0x%x", field_get(facts.info, PORT_LID));
	put(builder, "lid_mask_count", "%u", field_get(facts.info, PORT_LMC));
	put(builder, "sm_lid", "0x%x", field_get(facts.info, PORT_SM_LID));
	put(builder, "sm_sl", "%u", field_get(facts.info, PORT_SM_SL));
	put(builder, "phys_state", "%u: %s", physical_state, physical_states[physical_state]);
	put(builder, "state", "%u: %s", state, port_state_name(state));
}

/* Linux lists a node in two classes, which the libraries go through. */
static void build_node(struct builder *builder, uint32_t position, const char *class,
		       const char *kind, uint32_t number, const struct device *device)
{
	char name[32];

	snprintf(name, sizeof(name), "%s%u", kind, number);
	enter(builder, "sys/class/%s", class);
	point(builder, name, "../../" PCI_FUNCTION "/%s/%s", position, class, name);
	/* UCX skips an adapter whose node is not a character device that it may write to. */
	enter(builder, "dev/infiniband");
	point(builder, name, "/dev/null");
	enter(builder, "sys/" PCI_FUNCTION "/%s/%s", position, class, name);
	point(builder, "device", "../../../5348:00:%02x.0", position);
	put(builder, "ibdev", "%s", device->name);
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

static void put_description(struct builder *builder, uint32_t index)
{
	const struct sysfs *sysfs = builder->sysfs;
	const struct device *device = &sysfs->fabric->devices[index];
	char host[48] = "";

	gethostname(host, sizeof(host) - 1);
	enter(builder, "sys/" ADAPTER, position_of(sysfs, index), device->name);
	if (sysfs->subnet)
		put(builder, "node_desc", "%s",
		    subnet_node_of(sysfs->subnet, device->ports[0].subnet_port)->description);
	else
		put(builder, "node_desc", "%s %s", host, device->name);
}

static void list_device(struct builder *builder, uint32_t index)
{
	const struct device *device = &builder->sysfs->fabric->devices[index];

	enter(builder, "sys/class/infiniband");
	if (device->is_removed)
		unlinkat(builder->root, path_of(builder, device->name).text, 0);
	else
		point(builder, device->name, "../../" ADAPTER, position_of(builder->sysfs, index),
		      device->name);
}

static void build_device(struct builder *builder, uint32_t index)
{
	const struct sysfs *sysfs = builder->sysfs;
	const struct fabric *fabric = sysfs->fabric;
	const struct device *device = &fabric->devices[index];
	uint32_t position = position_of(sysfs, index);

	build_pci_function(builder, position, device);
	put_description(builder, index);
	point(builder, "device", "../../../5348:00:%02x.0", position);
	put(builder, "node_type", "%d: %s", identity_node_type(fabric),
	    fabric_is_iwarp(fabric) ? "RNIC" : "CA");
	put_hex(builder, "node_guid", &device->guid, sizeof(device->guid));
	put_hex(builder, "sys_image_guid",
		&(__be64){ htobe64(
			field_get64(identity_node(sysfs->subnet, device).info, NODE_SYSTEM_GUID)) },
		sizeof(__be64));
	put(builder, "fw_ver", FIRMWARE_VERSION);
	put(builder, "hw_rev", "0x%x", HARDWARE_VERSION);
	put(builder, "hca_type", HCA_TYPE);
	put(builder, "board_id", "%s", identity_board(fabric));
	for (uint32_t number = 1; number <= device->port_count; number++) {
		build_port(builder, port_id(index, number));
		for (int is_issm = 0; sysfs->subnet && is_issm < 2; is_issm++) {
			build_node(builder, position, "infiniband_mad", is_issm ? "issm" : "umad",
				   position * device->port_count + number - 1, device);
			put(builder, "port", "%u", number);
		}
	}
	build_node(builder, position, "infiniband_verbs", "uverbs", position, device);
	put(builder, "abi_version", "1");
	list_device(builder, index);
}

int sysfs_build(const struct sysfs *sysfs)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	for (uint32_t i = 0; i < sysfs->devices.count && !builder.error; i++)
		build_device(&builder, sysfs->devices.first + i);
	enter(&builder, "dev/infiniband");
	point(&builder, "rdma_cm", "/dev/null");
	enter(&builder, "sys/class/infiniband_verbs");
	put(&builder, "abi_version", "6");
	enter(&builder, "sys/class/misc/rdma_cm");
	put(&builder, "abi_version", "4");
	if (sysfs->subnet) {
		enter(&builder, "sys/class/infiniband_mad");
		put(&builder, "abi_version", "5");
	}
	return builder.error ? builder.error : sysfs_update_counters(sysfs, NULL);
}

int sysfs_update_port(const struct sysfs *sysfs, uint16_t id)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	build_port(&builder, id);
	return builder.error;
}

int sysfs_update_description(const struct sysfs *sysfs, uint32_t device)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	put_description(&builder, device);
	return builder.error;
}

int sysfs_update_presence(const struct sysfs *sysfs, uint32_t device)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	list_device(&builder, device);
	return builder.error;
}

struct sysfs_path sysfs_description_path(const struct sysfs *sysfs, uint32_t device)
{
	struct sysfs_path path;

	snprintf(path.text, sizeof(path.text), FABRIC_TREE_NAME "/sys/" ADAPTER "/node_desc",
		 position_of(sysfs, device), sysfs->fabric->devices[device].name);
	return path;
}

static void put_counters(struct builder *builder, uint16_t id, const struct traffic *traffic)
{
	static const char *const names[] = {
		"port_xmit_data",
		"port_rcv_data",
		"port_xmit_packets",
		"port_rcv_packets",
		"unicast_xmit_packets",
		"unicast_rcv_packets",
		"multicast_xmit_packets",
		"multicast_rcv_packets",
		"link_downed",
		"port_rcv_switch_relay_errors",
		"port_xmit_discards",
		/* Nothing counts these. */
		"symbol_error",
		"link_error_recovery",
		"port_rcv_errors",
		"port_xmit_wait",
	};
	const struct sysfs *sysfs = builder->sysfs;
	const struct port *port = fabric_port(sysfs->fabric, id);
	uint64_t counts[ARRAY_SIZE(names)] = {
		traffic->out_bytes, traffic->in_bytes, traffic->out_packets,
		traffic->in_packets, [PORT_LINK_DOWNS] = (port->changes[CHANGE_STATE] + 1) / 2
	};

	enter(builder, "%s/counters", port_base(sysfs, id).text);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (sysfs->subnet && i < PORT_COUNTERS)
			counts[i] = subnet_port(sysfs->subnet, port->subnet_port)->counters[i];
		/* Data is counted in words of four bytes. */
		if (sysfs->subnet || i < PORT_UNICASTS_OUT || i > PORT_MULTICASTS_IN)
			put(builder, names[i], "%" PRIu64,
			    counts[i] / (i <= PORT_BYTES_IN ? 4 : 1));
	}
	enter(builder, "%s/hw_counters", port_base(sysfs, id).text);
	put(builder, "out_of_buffer", "%" PRIu64, load_relaxed(&port->receive_drops));
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		put(builder, counter_name(counter), "%" PRIu64,
		    load_relaxed(&port->counters[counter]));
}

int sysfs_update_counters(const struct sysfs *sysfs, const struct port_traffic *sum)
{
	static const struct traffic none;
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	for (uint32_t device = sysfs->devices.first; device_range_has(sysfs->devices, device);
	     device++)
		for (uint32_t number = 1; number <= sysfs->fabric->devices[device].port_count;
		     number++)
			put_counters(&builder, port_id(device, number),
				     sum ? &sum->of[port_id(device, number)] : &none);
	return builder.error;
}
