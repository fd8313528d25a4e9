/* Shortest routes, which take equal ways in turn by LID. */
#include "manager/ib/builtin.h"

#define FAR UINT16_MAX

/* The switches and the cables between them, by their ordinals. */
struct graph {
	struct subnet *subnet;
	struct vertex {
		struct subnet_node *node;
		uint32_t first_cable;
	} * vertices;
	struct cable {
		uint16_t to;
		uint8_t exit;
	} * cables;
	uint16_t *distances, *queue;
};

static void describe(struct graph *graph)
{
	struct subnet *subnet = graph->subnet;
	uint32_t count = 0;

	for (struct subnet_node *node = subnet->nodes; node < subnet->nodes + subnet->node_count;
	     node++) {
		if (!node_is_switch(node))
			continue;
		graph->vertices[node->ordinal] = (struct vertex){ node, count };
		for (uint32_t number = 1; number <= node_port_count(node); number++) {
			uint32_t peer = subnet_port(subnet, node_port(node, number))->peer;

			if (peer && node_is_switch(subnet_node_of(subnet, peer)))
				graph->cables[count++] = (struct cable){
					(uint16_t)subnet_node_of(subnet, peer)->ordinal,
					(uint8_t)number
				};
		}
	}
	graph->vertices[subnet->switch_count].first_cable = count;
}

struct destination {
	uint16_t lid;
	uint8_t exit;
};

/* The LIDs of a switch and of its hosts. Returns their number. */
static uint32_t list_lids(const struct subnet *subnet, const struct subnet_node *node,
			  struct destination *list)
{
	uint32_t count = 0;

	for (uint32_t number = 0; number <= node_port_count(node); number++) {
		uint32_t port = node_port(node, number);
		uint32_t end = number ? subnet_port(subnet, port)->peer : port;
		struct range lids = end && subnet_port(subnet, end)->end ? subnet_lids(subnet, end)
									 : (struct range){ 0 };

		for (uint64_t lid = lids.start; lid < lids.end; lid++)
			list[count++] = (struct destination){ (uint16_t)lid, (uint8_t)number };
	}
	return count;
}

/*
 * Searches by breadth from the target, so each switch knows all of its nearer neighbours in time.
 */
static void route_to(struct graph *graph, uint32_t target, const struct destination *list,
		     uint32_t count)
{
	uint32_t end = 0;

	memset(graph->distances, 0xff, graph->subnet->switch_count * sizeof(*graph->distances));
	graph->distances[target] = 0;
	graph->queue[end++] = (uint16_t)target;
	for (uint32_t at = 0; at < end; at++) {
		const struct vertex *vertex = &graph->vertices[graph->queue[at]];
		uint16_t distance = graph->distances[graph->queue[at]];
		uint8_t *exits = subnet_tables(graph->subnet, vertex->node)->inverted_exits;
		uint8_t nearer[MAX_NODE_PORTS];
		uint32_t ways = 0;

		for (uint32_t i = vertex->first_cable; i < vertex[1].first_cable; i++) {
			struct cable cable = graph->cables[i];

			if (graph->distances[cable.to] < distance)
				nearer[ways++] = cable.exit;
			if (graph->distances[cable.to] != FAR || distance == MAX_HOPS - 2)
				continue;
			graph->distances[cable.to] = (uint16_t)(distance + 1);
			graph->queue[end++] = cable.to;
		}
		for (uint32_t i = 0; i < count; i++)
			exits[list[i].lid] =
				(uint8_t) ~(ways ? nearer[list[i].lid % ways] : list[i].exit);
	}
}

int builtin_route(struct subnet *subnet)
{
	size_t switches = subnet->switch_count + 1;
	struct graph graph = { subnet, calloc(switches, sizeof(*graph.vertices)),
			       calloc(subnet->port_end, sizeof(*graph.cables)),
			       calloc(switches, sizeof(uint16_t)),
			       calloc(switches, sizeof(uint16_t)) };
	struct destination *list = calloc(LID_MULTICAST, sizeof(*list));
	bool has_room = graph.vertices && graph.cables && graph.distances && graph.queue && list;
	uint64_t top_lid = 0;

	subnet_for_each_end(end, subnet)
		top_lid = max_u64(top_lid, subnet_lid(subnet, end->port, UINT8_MAX));
	if (has_room)
		describe(&graph);
	for (uint32_t i = 0; has_room && i < subnet->switch_count; i++) {
		field_put(graph.vertices[i].node->switch_info, SWITCH_TOP_LID, top_lid);
		route_to(&graph, i, list, list_lids(subnet, graph.vertices[i].node, list));
	}
	free(list);
	free(graph.vertices);
	free(graph.cables);
	free(graph.distances);
	free(graph.queue);
	return has_room ? 0 : -ENOMEM;
}
