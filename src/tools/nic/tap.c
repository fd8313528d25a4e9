/* `softhca tap`: the kernel gets what no program's rule takes, as with a real adapter. */

#include "tools/nic/commands.h"
#include "tools/nic/match.h"
#include "tools/nic/serve.h"
#include "tools/nic/session.h"

static void send_frame(struct sender *sender, struct nic_packet *packet)
{
	sender_post(sender, packet, (struct destination){ 0 }, MAX_FRAME_BYTES);
}

static void follow_port(void)
{
	kernel_set_carrier(&nic.kernel, nic.record,
			   fabric_port(nic_session.fabric, nic.place.id)->state == IBV_PORT_ACTIVE);
}

int command_tap(const struct options *options)
{
	static const struct link_ops ops = { send_frame, NULL, follow_port };
	static const struct match multicast = { { .dst_mac = { 1 } }, { .dst_mac = { 1 } } };
	int status = place_open_argument(&nic.place, options);

	if (status)
		return status;

	struct match_rule rule = match_rule(&multicast, nic.place.number, 0);

	rule.attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	nic.max_packet = MAX_FRAME_BYTES;
	if (!nic_open(FRAME_ETHERNET, &ops, options->interface[0] ? options->interface : "tap%d",
		      options->channels) ||
	    (!ibv_create_flow(nic.spreader, &rule.attr) && !place_fail(&nic.place, "a flow rule")))
		return EXIT_FAILURE;
	kernel_change(
		&nic.kernel, nic.record,
		(struct link_change){ .mac = fabric_port(nic_session.fabric, nic.place.id)->mac });
	return nic_run();
}
