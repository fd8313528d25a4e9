/* A subnet's nodes and cables, from ibsim's format or ibnetdiscover's output. */
#pragma once

#include "abi/subnet.h"
#include "util/text_error.h"

#define TOPOLOGY_FILE_KIB (64 * KIB)
#define TOPOLOGY_MAX_FILES 256

enum node_type { NODE_ADAPTER = 1, NODE_SWITCH, NODE_ROUTER };

/* A line of one of the files. */
struct place {
	unsigned file, line;
};

struct lid_range {
	uint32_t lid, lmc; /* the LID is 0 if none was given */
};

struct topology_node {
	struct place place;
	enum node_type type;
	uint32_t port_count, vendor_id, device_id;
	uint64_t guid, system_guid, port_guid;
	struct lid_range lids;
	bool has_enhanced_port;
	char name[NODE_DESCRIPTION_BYTES + 1], description[NODE_DESCRIPTION_BYTES + 1];
};

/* One end of a cable. */
struct topology_link {
	struct place place;
	uint32_t node, number, remote_number;
	uint64_t guid;
	struct lid_range lids;
	struct link_rate rate; /* 0 lanes and LINK_SPEEDS for what was not given */
	char remote[NODE_DESCRIPTION_BYTES + 1];
};

struct topology {
	/* Gives an included file's text, which is then freed, and its number. NULL if it cannot. */
	char *(*include)(struct topology *topology, const char *name, unsigned *file);

	struct topology_node *nodes;
	struct topology_link *links;
	uint32_t node_count, link_count, lid_count;
	struct place place; /* of the mistake */
	struct text_error error;
};

/* Each returns false, with the first mistake in `place` and `error`. The text is cut up. */
bool topology_parse(struct topology *topology, char *text);

/* Gives a file that holds the subnet, and a number that is the same for the same subnet. */
bool topology_build(struct topology *topology, int *subnet_fd, uint64_t *fingerprint);

void topology_fini(struct topology *topology);

/* The fabric's adapters on one switch. Returns the subnet's file, or a negative errno. */
int topology_of_adapters(const struct fabric *fabric);

static inline bool topology_takes_programs(const struct subnet_node *node)
{
	return field_get(node->info, NODE_TYPE) == NODE_ADAPTER &&
	       node_port_count(node) <= MAX_PORTS;
}

/* The nodes that a name means: by ID, or else description, GUID or host. Returns how many. */
uint32_t topology_find(const struct subnet *subnet, const char *name, uint32_t *node);

#define topology_mistake(topology, at, ...) \
	((topology)->place = (at), text_mistake(&(topology)->error, __VA_ARGS__))
