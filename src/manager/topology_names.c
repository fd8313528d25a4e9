/* The subnet that needs no file, and finding a node by what a user calls it. */
#include "manager/topology.h"

#include "abi/hosts.h"
#include "abi/identity.h"

#include <unistd.h>

#define LEAST_SWITCH_PORTS 36

/* In a cluster, the hosts' adapters have the same names. */
static void name_node(struct topology_node *node, const char *host, const char *name,
		      bool is_shared_name)
{
	snprintf(node->description, sizeof(node->description), "%.47s %.16s", host, name);
	if (is_shared_name)
		snprintf(node->name, sizeof(node->name), "%.47s %.16s", host, name);
	else
		snprintf(node->name, sizeof(node->name), "%s", name);
}

int topology_of_adapters(const struct fabric *fabric)
{
	static struct topology_node nodes[MAX_NODE_PORTS + 1];
	static struct topology_link links[2 * MAX_NODE_PORTS];
	struct topology topology = { .nodes = nodes, .links = links };
	const struct topology_node base = { .vendor_id = VENDOR_ID, .device_id = PART_ID };
	uint32_t count = fabric->device_end;
	char host[48] = "";
	uint64_t fingerprint;
	int fd;

	if (count * fabric->settings.port_count > MAX_NODE_PORTS)
		return -E2BIG;
	gethostname(host, sizeof(host) - 1);
	for (uint32_t i = 0; i <= count; i++) {
		struct topology_node *node = &nodes[topology.node_count++];
		const char *name = i < count ? fabric->devices[i].name : "switch0";

		*node = base;
		node->type = i < count ? NODE_ADAPTER : NODE_SWITCH;
		node->port_count =
			i < count ? fabric->settings.port_count
				  : (uint32_t)max_u64(topology.link_count / 2, LEAST_SWITCH_PORTS);
		node->guid = be64toh(fabric->devices[i < count ? i : 0].guid) - (i == count);
		name_node(node,
			  fabric_is_cluster(fabric) && i < count
				  ? fabric->hosts[host_of_device(fabric, i)].name
				  : host,
			  name, fabric_is_cluster(fabric) && i < count);
		for (uint32_t number = 1; i < count && number <= node->port_count; number++) {
			struct topology_link *link = &links[topology.link_count];
			uint32_t switch_port = (topology.link_count += 2) / 2;

			link[0] = (struct topology_link){ .node = i,
							  number,
							  switch_port,
							  node->guid + number - 1,
							  .rate.speed = LINK_SPEEDS,
							  .remote = "switch0" };
			link[1] = (struct topology_link){
				.node = count, switch_port, number, .rate.speed = LINK_SPEEDS
			};
			memcpy(link[1].remote, node->name, sizeof(node->name));
		}
	}
	return topology_build(&topology, &fd, &fingerprint) ? fd : -ENOMEM;
}

enum naming { BY_ID, BY_DESCRIPTION, BY_GUID, BY_HOST, NAMINGS };

static bool is_called(const struct subnet_node *node, const char *name, enum naming naming)
{
	size_t length = strlen(name);
	char *end;

	switch (naming) {
	case BY_ID:
		return !strcmp(node->name, name);
	case BY_DESCRIPTION:
		return !strcmp(node->description, name);
	case BY_GUID:
		return !strncmp(name, "0x", 2) &&
		       strtoull(name, &end, 16) == field_get64(node->info, NODE_GUID) && !*end;
	default: /* Linux describes an adapter as "host mlx5_0" */
		return !strncmp(node->description, name, length) &&
		       node->description[length] == ' ';
	}
}

uint32_t topology_find(const struct subnet *subnet, const char *name, uint32_t *node)
{
	uint32_t count = 0;

	for (enum naming naming = 0; !count && naming < NAMINGS; naming++)
		for (uint32_t i = 0; i < subnet->node_count; i++)
			if (is_called(&subnet->nodes[i], name, naming) && !count++)
				*node = i;
	return count;
}
