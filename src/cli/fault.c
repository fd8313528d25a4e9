/* `softhca fault`. */
#include "cli/commands.h"

#include "cli/report.h"
#include "cli/subnet.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#define FORMS "link-down NODE:PORT or link-up NODE:PORT"

/* Returns the port, or 0 after reporting. */
static uint32_t find_port(const struct subnet *subnet, const char *text)
{
	const char *colon = strrchr(text, ':');
	char *end = NULL, name[256];
	unsigned long number =
		colon && isdigit((unsigned char)colon[1]) ? strtoul(colon + 1, &end, 10) : 0;
	uint32_t node;

	if (!end || *end)
		return fail(0, "expected NODE:PORT, not '%s'", text);
	snprintf(name, sizeof(name), "%.*s", (int)(colon - text), text);
	if (!subnet_find_node(subnet, name, &node))
		return 0;
	if (number - 1 >= node_port_count(&subnet->nodes[node]))
		return fail(0, "'%s' has ports 1 to %u, and no port %s", name,
			    node_port_count(&subnet->nodes[node]), colon + 1);

	uint32_t port = node_port(&subnet->nodes[node], (uint32_t)number);

	return subnet_port(subnet, port)->peer ? port : fail(0U, "%s has no cable", text);
}

/* With no fabric named, the one that can take faults is meant if the default is not running. */
static int attach_to_target(struct attachment *attachment, struct options *options)
{
	int ret = attach(attachment, options, ATTACH_IF_RUNNING);

	if ((ret == -ENOENT || (!ret && !attachment->subnet)) &&
	    !(options->given & (OPTION_BIT(OPTION_FABRIC) | OPTION_BIT(OPTION_LINK)))) {
		memcpy(options->settings.name, "ib", sizeof("ib"));
		ret = attach(attachment, options, ATTACH_IF_RUNNING);
	}
	if (ret == -ENOENT)
		report("fabric '%s' is not running", options->settings.name);
	if (!ret && !attachment->subnet)
		return fail(-EOPNOTSUPP,
			    "fabric '%s' is not InfiniBand, and only its links can be cut",
			    options->settings.name);
	return ret;
}

int command_fault(const struct options *given)
{
	struct options options = *given;
	struct attachment attachment;

	if (!options.arguments[0])
		return fail(EXIT_USAGE, "fault needs " FORMS);
	for (char **word = options.arguments; *word; word += 2)
		if ((strcmp(*word, "link-down") != 0 && strcmp(*word, "link-up") != 0) || !word[1])
			return fail(EXIT_USAGE, "expected " FORMS " at '%s'", *word);
	if (attach_to_target(&attachment, &options))
		return EXIT_FAILURE;

	/* None is applied unless all are right. */
	for (char **word = options.arguments; *word; word += 2)
		if (!find_port(attachment.subnet, word[1]))
			return EXIT_USAGE;
	for (char **word = options.arguments; *word; word += 2) {
		struct control_message message = { CONTROL_LINK,
						   find_port(attachment.subnet, word[1]),
						   !strcmp(*word, "link-up") };

		if (control_call(attachment.socket, &message, NULL, NULL))
			return fail(EXIT_FAILURE, "the manager did not answer: %s",
				    strerror(-message.code));
	}
	return EXIT_SUCCESS;
}
