#include "manager/sysfs/sysfs_private.h"

#include "ipc/control.h"
#include "util/os.h"

#include <net/if.h>
#include <sys/stat.h>

#define ADAPTER PCI_FUNCTION "/infiniband/%s"

static struct device_name name_of(const struct builder *builder, const struct device *device)
{
	return model_device_name(builder->model, device->name);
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
	tree_put(builder, name, "%s", text);
}

static void build_gids(struct builder *builder, const char *base, const struct port *port)
{
	const struct fabric *fabric = builder->sysfs->fabric;
	const char *type = fabric_link(fabric)->sysfs_gid_type;

	for (unsigned i = 0; i < fabric_link(fabric)->gid_count; i++) {
		struct gid_entry entry = fabric_gid(fabric, port, i);
		char name[16], netdev[IF_NAMESIZE] = "";
		bool empty = gid_is_empty(&entry.gid);

		snprintf(name, sizeof(name), "%u", i);
		tree_enter(builder, "%s/gids", base);
		put_hex(builder, name, entry.gid.raw, sizeof(entry.gid.raw));
		tree_enter(builder, "%s/gid_attrs/types", base);
		tree_put(builder, name, "%s", empty ? "" : type);
		if (!empty && fabric_is_cluster(fabric) && !builder->sysfs->subnet)
			memcpy(netdev, port->netdev, sizeof(netdev));
		else if (!empty && entry.ifindex)
			if_indextoname(entry.ifindex, netdev);
		tree_enter(builder, "%s/gid_attrs/ndevs", base);
		tree_put(builder, name, "%s", netdev);
	}
}

/* A device's place among those that the program sees. */
static uint32_t position_of(const struct sysfs *sysfs, uint32_t device)
{
	return device - sysfs->devices.first;
}

static struct sysfs_path port_base(const struct builder *builder, uint16_t id)
{
	const struct sysfs *sysfs = builder->sysfs;
	uint32_t device = port_id_device(id);
	struct sysfs_path base;

	snprintf(base.text, sizeof(base.text), "sys/" ADAPTER "/ports/%u",
		 position_of(sysfs, device), name_of(builder, &sysfs->fabric->devices[device]).text,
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
	struct sysfs_path base = port_base(builder, id);
	uint32_t state = field_get(facts.info, PORT_STATE);
	uint32_t physical_state = field_get(facts.info, PORT_PHYSICAL_STATE);
	char name[16];

	tree_enter(builder, "%s/pkeys", base.text);
	for (uint32_t i = 0; i < fabric_link(sysfs->fabric)->pkey_count; i++) {
		snprintf(name, sizeof(name), "%u", i);
		tree_put(builder, name, "0x%04x", identity_pkey(sysfs->subnet, port, i));
	}
	build_gids(builder, base.text, port);
	tree_enter(builder, "%s", base.text);
	tree_put(builder, "link_layer", sysfs->subnet ? "InfiniBand" : "Ethernet");
	tree_put(builder, "rate", "%g Gb/sec (%uX %s)", link_rate_mbps(rate) / 1e3, rate.lanes,
		 link_speed_name(rate.speed));
	tree_put(builder, "has_smi", "%d", sysfs->subnet != NULL);
	tree_put(builder, "cap_mask", "0x%08x", field_get(facts.info, PORT_CAPABILITIES));
	tree_put(builder, "lid", "0x%x", field_get(facts.info, PORT_LID));
	tree_put(builder, "lid_mask_count", "%u", field_get(facts.info, PORT_LMC));
	tree_put(builder, "sm_lid", "0x%x", field_get(facts.info, PORT_SM_LID));
	tree_put(builder, "sm_sl", "%u", field_get(facts.info, PORT_SM_SL));
	tree_put(builder, "phys_state", "%u: %s", physical_state, physical_states[physical_state]);
	tree_put(builder, "state", "%u: %s", state, port_state_name(state));
}

/* Each node stands for /dev/null, and has its number unless a library must tell it from others. */
static void put_node_number(struct builder *builder, const char *name, uint32_t major,
			    uint32_t minor)
{
	tree_put(builder, "dev", "%u:%u", major, minor);
	tree_put(builder, "uevent", "MAJOR=%u\nMINOR=%u\nDEVNAME=infiniband/%s", major, minor,
		 name);
}

/* Linux lists a node in two classes, which the libraries go through. */
static void build_node(struct builder *builder, uint32_t position, const char *class,
		       const char *kind, uint32_t number, const struct device *device)
{
	char name[32];

	snprintf(name, sizeof(name), "%s%u", kind, number);
	tree_enter(builder, "sys/class/%s", class);
	tree_point(builder, name, "../../" PCI_FUNCTION "/%s/%s", position, class, name);
	/* UCX skips an adapter whose node is not a character device that it may write to. */
	tree_enter(builder, "dev/infiniband");
	tree_point(builder, name, "/dev/null");
	tree_enter(builder, "sys/" PCI_FUNCTION "/%s/%s", position, class, name);
	tree_point(builder, "device", "../../../" PCI_ADDRESS, position);
	tree_point(builder, "subsystem", "../../../../../class/%s", class);
	tree_put(builder, "ibdev", "%s", name_of(builder, device).text);
	if (models[builder->model].has_device_numbers && !strcmp(kind, "uverbs"))
		put_node_number(builder, name, UVERBS_MAJOR, UVERBS_FIRST_MINOR + number);
	else
		put_node_number(builder, name, 1, 3);
}

static void put_description(struct builder *builder, uint32_t index)
{
	const struct sysfs *sysfs = builder->sysfs;
	const struct device *device = &sysfs->fabric->devices[index];
	char host[48] = "";

	if (fabric_is_cluster(sysfs->fabric))
		snprintf(host, sizeof(host), "%.47s",
			 sysfs->fabric->hosts[host_of_device(sysfs->fabric, index)].name);
	else
		gethostname(host, sizeof(host) - 1);
	tree_enter(builder, "sys/" ADAPTER, position_of(sysfs, index),
		   name_of(builder, device).text);
	if (sysfs->subnet)
		tree_put(builder, "node_desc", "%s",
			 subnet_node_of(sysfs->subnet, device->ports[0].subnet_port)->description);
	else
		tree_put(builder, "node_desc", "%s %s%s", host, name_of(builder, device).text,
			 builder->model ? " (softhca)" : "");
}

static void list_device(struct builder *builder, uint32_t index)
{
	const struct device *device = &builder->sysfs->fabric->devices[index];

	tree_enter(builder, "sys/class/infiniband");
	if (!device_is_for_programs(device))
		unlinkat(builder->root, tree_path(builder, name_of(builder, device).text).text, 0);
	else
		tree_point(builder, name_of(builder, device).text, "../../" ADAPTER,
			   position_of(builder->sysfs, index), name_of(builder, device).text);
}

static void build_device(struct builder *builder, uint32_t index)
{
	const struct sysfs *sysfs = builder->sysfs;
	const struct fabric *fabric = sysfs->fabric;
	const struct device *device = &fabric->devices[index];
	uint32_t position = position_of(sysfs, index);

	pci_build_function(builder, position, device);
	put_description(builder, index);
	tree_point(builder, "device", "../../../" PCI_ADDRESS, position);
	tree_point(builder, "subsystem", "../../../../../class/infiniband");
	tree_put(builder, "uevent", "NAME=%s", name_of(builder, device).text);
	tree_put(builder, "node_type", "%d: %s", fabric_link(fabric)->node_type,
		 fabric_link(fabric)->node_type_name);
	put_hex(builder, "node_guid", &device->guid, sizeof(device->guid));
	put_hex(builder, "sys_image_guid",
		&(__be64){ htobe64(
			field_get64(identity_node(sysfs->subnet, device).info, NODE_SYSTEM_GUID)) },
		sizeof(__be64));
	tree_put(builder, "fw_ver", "%s", models[builder->model].firmware);
	tree_put(builder, "hw_rev", "0x%x", HARDWARE_VERSION);
	tree_put(builder, "hca_type", "%s", models[builder->model].hca_type);
	tree_put(builder, "board_id", "%s", fabric_link(fabric)->board);
	for (uint32_t number = 1; number <= device->port_count; number++) {
		build_port(builder, port_id(index, number));
		for (int is_issm = 0; sysfs->subnet && is_issm < 2; is_issm++) {
			build_node(builder, position, "infiniband_mad", is_issm ? "issm" : "umad",
				   position * device->port_count + number - 1, device);
			tree_put(builder, "port", "%u", number);
		}
	}
	build_node(builder, position, "infiniband_verbs", "uverbs", position, device);
	tree_put(builder, "abi_version", "1");
	list_device(builder, index);
}

int sysfs_build(struct sysfs *sysfs, enum model model)
{
	struct builder builder = { sysfs->directory_fd, 0, sysfs, model };

	for (uint32_t i = 0; i < sysfs->devices.count && !builder.error; i++)
		build_device(&builder, sysfs->devices.first + i);
	tree_enter(&builder, "dev/infiniband");
	tree_point(&builder, "rdma_cm", "/dev/null");
	tree_enter(&builder, "sys/class/infiniband_verbs");
	tree_put(&builder, "abi_version", "6");
	tree_enter(&builder, "sys/class/misc/rdma_cm");
	tree_put(&builder, "abi_version", "4");
	put_node_number(&builder, "rdma_cm", 1, 3);
	pci_list_hosts_devices(&builder);
	if (sysfs->subnet) {
		tree_enter(&builder, "sys/class/infiniband_mad");
		tree_put(&builder, "abi_version", "5");
	}
	sysfs->has_tree[model] = !builder.error;
	return builder.error ? builder.error : sysfs_update_counters(sysfs, NULL);
}

#define for_each_tree(builder)                                                 \
	for ((builder).model = 0; (builder).model < MODELS; (builder).model++) \
		if ((builder).sysfs->has_tree[(builder).model])

int sysfs_update_port(const struct sysfs *sysfs, uint16_t id)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	for_each_tree(builder) build_port(&builder, id);
	return builder.error;
}

int sysfs_update_description(const struct sysfs *sysfs, uint32_t device)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	for_each_tree(builder) put_description(&builder, device);
	return builder.error;
}

int sysfs_update_presence(const struct sysfs *sysfs, uint32_t device)
{
	struct builder builder = { .root = sysfs->directory_fd, .sysfs = sysfs };

	for_each_tree(builder) list_device(&builder, device);
	return builder.error;
}

struct sysfs_path sysfs_description_path(const struct sysfs *sysfs, enum model model,
					 uint32_t device)
{
	struct sysfs_path path;

	snprintf(path.text, sizeof(path.text), "%s/sys/" ADAPTER "/node_desc", models[model].tree,
		 position_of(sysfs, device),
		 model_device_name(model, sysfs->fabric->devices[device].name).text);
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
		"port_rcv_remote_physical_errors",
		"port_rcv_constraint_errors",
		"port_xmit_constraint_errors",
		"local_link_integrity_errors",
		"excessive_buffer_overrun_errors",
		"VL15_dropped",
		"port_xmit_wait",
	};
	const struct sysfs *sysfs = builder->sysfs;
	const struct port *port = fabric_port(sysfs->fabric, id);
	uint64_t counts[ARRAY_SIZE(names)] = {
		traffic->out_bytes, traffic->in_bytes, traffic->out_packets,
		traffic->in_packets, [PORT_LINK_DOWNS] = (port->changes[CHANGE_STATE] + 1) / 2
	};

	tree_enter(builder, "%s/counters", port_base(builder, id).text);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (sysfs->subnet && i < PORT_COUNTERS)
			counts[i] = subnet_port(sysfs->subnet, port->subnet_port)->counters[i];
		/* Data is counted in words of four bytes. */
		if (sysfs->subnet || i < PORT_UNICASTS_OUT || i > PORT_MULTICASTS_IN)
			tree_put(builder, names[i], "%" PRIu64,
				 counts[i] / (i <= PORT_BYTES_IN ? 4 : 1));
	}
	tree_enter(builder, "%s/hw_counters", port_base(builder, id).text);
	tree_put(builder, "lifespan", "0");
	tree_put(builder, "out_of_buffer", "%" PRIu64, load_relaxed(&port->receive_drops));
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		tree_put(builder, counter_name(counter), "%" PRIu64,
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
			for_each_tree(builder)
				put_counters(&builder, port_id(device, number),
					     sum ? &sum->of[port_id(device, number)] : &none);
	return builder.error;
}
