/* Options, from the command line and from the environment. One table describes them all. */
#pragma once

#include "fabric/settings.h"

#include <stdio.h>

enum option_id {
	OPTION_FABRIC,
	OPTION_LINK,
	OPTION_DEVICES,
	OPTION_PORTS,
	OPTION_MEMORY,
	OPTION_JSON,
	OPTION_IDS
};

#define OPTION_BIT(id) (1U << (id))
#define FABRIC_OPTIONS                                                                      \
	(OPTION_BIT(OPTION_FABRIC) | OPTION_BIT(OPTION_LINK) | OPTION_BIT(OPTION_DEVICES) | \
	 OPTION_BIT(OPTION_PORTS) | OPTION_BIT(OPTION_MEMORY))

struct options {
	struct fabric_settings settings; /* with defaults for what was left out */
	unsigned given;			 /* OPTION_BIT() of each */
	bool wants_help;
	char **arguments; /* what follows the options */
};

/*
 * Parses the words after the command's name, taking those in `allowed`. Returns false after
 * reporting what is wrong.
 */
bool options_parse(struct options *options, const char *command, unsigned allowed, char **words);

/* Returns false, after reporting it, if an option that was given contradicts the fabric. */
bool options_agree(const struct options *options, const struct fabric *fabric);

void options_print_help(FILE *out, unsigned allowed);
const char *memory_mode_name(uint32_t mode);
