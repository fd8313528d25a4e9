/* `softhca hairpin`. It only holds the hairpin, and sleeps. */
#include "tools/cli/report.h"
#include "tools/nic/commands.h"
#include "tools/nic/life.h"
#include "tools/nic/match.h"
#include "tools/nic/place.h"

#include <poll.h>
#include <softhca/dv.h>

static void await_end(const struct place *place)
{
	struct pollfd fds[] = { { life_end_fd(), POLLIN }, { place->context->async_fd, POLLIN } };
	enum ibv_event_type type;

	do
		poll(fds, ARRAY_SIZE(fds), -1);
	while (!fds[0].revents && (!fds[1].revents || place_take_event(place, &type)));
}

int command_hairpin(const struct options *options)
{
	char **arguments = options->arguments;
	static struct place from, to;
	struct text_error error;
	struct match match;
	int status;

	if (!arguments[0] || !arguments[1])
		return fail(EXIT_USAGE, "hairpin needs two devices, FROM and TO");
	if (!match_parse(&match, arguments + 2, &error))
		return fail(EXIT_USAGE, "%s", error.text);
	if ((status = place_open(&from, arguments[0])) || (status = place_open(&to, arguments[1])))
		return status;

	struct match_rule rule = match_rule(&match, from.number, 0);
	struct softhcadv_hairpin *hairpin = softhcadv_create_hairpin(
		from.pd,
		&(struct softhcadv_hairpin_attr){ 0, to.context, to.number, options->channels });

	if (!hairpin || !ibv_create_flow(hairpin->qp, &rule.attr)) {
		place_fail(&from, hairpin ? "a flow rule" : "a hairpin");
		return EXIT_FAILURE;
	}
	life_ready("forwarding from %s to %s", from.name, to.name);
	await_end(&from);
	return EXIT_SUCCESS;
}
