/* Management datagrams from two programs, to each other and to every agent of a subnet. */
#include "fuzz.h"

#include "manager/ib/agents.h"
#include "manager/ib/dispatch.h"
#include "manager/ib/links.h"
#include "manager/topology.h"
#include "util/os.h"

#include <sys/mman.h>

#define LONGEST 1024

const char *const fuzz_words[] = { NULL };

static void receive(struct mad_agent *agent, const struct mad_address *address, const uint8_t *mad,
		    size_t length, int error)
{
	require(address->port == agent->port && length >= MAD_HEADER_BYTES);
	require(error || field_get(mad, MAD_BASE_VERSION) == 1);
}

static struct subnet *make_subnet(void)
{
	char text[] = "Hca 1 \"a\"\n[1] \"s\"[1]\nHca 1 \"b\"\n[1] \"t\"[1]\n"
		      "Switch 3 \"s\"\n[1] \"a\"[1]\n[2] \"t\"[2]\n[3] \"t\"[3]\n"
		      "Switch 3 \"t\"\n[1] \"b\"[1]\n[2] \"s\"[2]\n[3] \"s\"[3]\n";
	struct topology topology = { 0 };
	uint64_t fingerprint;
	int fd = -1;

	require(topology_parse(&topology, text) && topology_build(&topology, &fd, &fingerprint));

	struct subnet *subnet = subnet_map(fd);

	topology_fini(&topology);
	os_close(&fd);
	return subnet;
}

/* A header that gets somewhere, and then some bytes anywhere. */
static void make_mad(struct input *input, uint8_t *mad)
{
	static const uint8_t classes[] = { CLASS_SMP, CLASS_SMP_DIRECTED, CLASS_SA,
					   CLASS_PERFORMANCE, CLASS_DEVICE };
	static const uint8_t methods[] = { 1, 1, 2, 2, 2, 5, 7, 0x12, 0x15, 0x81 };
	static const uint16_t attributes[] = { 1,    0x10, 0x11, 0x12, 0x14,  0x15,
					       0x15, 0x16, 0x17, 0x18, 0x19,  0x1b,
					       0x1d, 0x20, 0x35, 0x38, 0xff90 };
	uint8_t class = classes[take(input) % sizeof(classes)], choice = take(input);

	mad_begin(mad, class, methods[choice % sizeof(methods)],
		  attributes[take(input) % ARRAY_SIZE(attributes)]);
	field_put(mad, MAD_MODIFIER, choice / 64);
	if (class == CLASS_SMP_DIRECTED) {
		field_put(mad, SMP_HOP_COUNT, take(input) % 4);
		field_put(mad, SMP_DR_SLID, LID_PERMISSIVE);
		field_put(mad, SMP_DR_DLID, LID_PERMISSIVE);
		memcpy(mad + SMP_PATH, (uint8_t[]){ 0, 1, 2, 1 }, 4);
	} else if (class == CLASS_DEVICE) {
		field_put(mad, RMPP_VERSION, 1);
		field_put(mad, RMPP_TYPE, take(input) % 5);
		field_put(mad, RMPP_IS_ACTIVE, 1);
		field_put(mad, RMPP_SEGMENT, take(input) % 4);
		field_put(mad, RMPP_IS_FIRST, field_get(mad, RMPP_SEGMENT) == 1);
	} else if (class == CLASS_SA) {
		field_put(mad, SA_COMPONENTS, choice % 2 ? 0x130c7 : take(input));
		memcpy(mad + SA_DATA, (uint8_t[]){ 0xff, 0x12 }, 2);
		field_put(mad + SA_DATA + MEMBER_PORT_GID, FIELD(0, 64), DEFAULT_GID_PREFIX);
		field_put(mad + SA_DATA + MEMBER_PORT_GID, FIELD(64, 64), 0x100001);
		field_put(mad + SA_DATA, MEMBER_PKEY, 0xffff);
		field_put(mad + SA_DATA, MEMBER_JOIN_STATE, JOIN_FULL);
	}
	for (int count = take(input) % 8; count; count--) {
		uint8_t at = take(input);

		mad[at] = take(input);
	}
}

static void step(struct management *management, struct mad_agent *agent, struct input *input)
{
	uint8_t mad[LONGEST] = { 0 }, choice = take(input);
	struct mad_address address = { agent->port, .qpn = 1, .qkey = GSI_QKEY,
				       .way = { .dlid = choice % 6, .lacks_grh = true } };

	make_mad(input, mad);
	agent_send(management, agent, &address, mad,
		   agent->has_rmpp && mad_is_segment(mad) ? RMPP_PAYLOAD + 3U * choice : MAD_BYTES,
		   (struct mad_patience){ choice % 4, choice % 3 });
	if (choice >= 250)
		link_cut(management, agent->port, choice % 2);
	else if (choice >= 246)
		management_set_sm(management, agent->port, choice % 2);
	management_advance(management, management->now_ns + choice * NS_PER_MS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct fabric fabric;
	struct input input = { data, size };
	struct management management = { 0 };
	struct subnet *subnet = make_subnet();
	struct mad_agent agents[2];

	require(!management_init(&management, &fabric, subnet));
	for (uint32_t i = 0; i < ARRAY_SIZE(agents); i++) {
		agents[i] = (struct mad_agent){ node_port(&subnet->nodes[i], 1),
						CLASS_DEVICE,
						1,
						0,
						{ UINT64_MAX },
						!i,
						receive };
		require(!agent_register(&management, &agents[i]));
	}
	while (input.size)
		step(&management, &agents[take(&input) % 2], &input);
	for (size_t i = 0; i < ARRAY_SIZE(agents); i++)
		agent_unregister(&management, &agents[i]);
	management_fini(&management);
	require(!management.transfer_count);
	munmap(subnet, subnet->bytes);
	return 0;
}
