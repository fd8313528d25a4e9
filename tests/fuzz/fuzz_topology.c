/* Topology files, and the routes of those that are accepted. */
#include "fuzz.h"

#include "abi/trace.h"
#include "manager/ib/dispatch.h"
#include "manager/ib/management.h"
#include "manager/topology.h"
#include "util/os.h"

#include <sys/mman.h>

const char *const fuzz_words[] = { "Switch 2 \"s\"\n[1] \"a\"[1]\nHca 1 \"a\"\n[1] \"s\"[1]",
				   "Ca 2 \"b\"\n[2] \"c\"[1]\nCa 1 \"c\"\n[1] \"b\"[2]",
				   "\nRt 1 \"r\"",
				   "\nSwitch 254 \"t\"",
				   "\n[2] \"s\"[2]",
				   "\ncaguid=0x10",
				   "\nswitchguid+1",
				   "\nvendid=9",
				   "\ninclude \"x\"",
				   "\nwidth=2",
				   "\n",
				   "\n",
				   " # ",
				   " # lid 4 lmc 1",
				   "\"d\"",
				   " 4xFDR10",
				   " w=8",
				   " e=2",
				   "(7)",
				   "[ext 1]",
				   "49151",
				   NULL };

/* A route that exists ends at the port that has its LID. */
static void check_routes(struct subnet *subnet)
{
	static struct fabric fabric;
	struct management management = { 0 };
	struct trace trace;

	require(!management_init(&management, &fabric, subnet));
	subnet_for_each_end(end, subnet) {
		uint32_t lid = subnet_lid(subnet, end->port, 0);

		require(!lid ||
			!trace_route(subnet, &trace, subnet_end_at(subnet, 1)->port, lid, 0) ||
			trace.end == end->port);
	}
	management_fini(&management);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	struct topology topology = { 0 };
	uint64_t fingerprint;
	int fd;

	if (topology_parse(&topology, text) && topology_build(&topology, &fd, &fingerprint)) {
		struct subnet *subnet = subnet_map(fd);

		check_routes(subnet);
		munmap(subnet, subnet->bytes);
		os_close(&fd);
	} else {
		require(topology.error.text[0] && topology.place.line <= size + 1);
	}
	topology_fini(&topology);
	free(text);
	return 0;
}
