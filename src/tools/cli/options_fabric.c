/* What the options ask of a fabric, and whether a running one has that. */
#include "tools/cli/options.h"

#include "manager/limits.h"
#include "tools/cli/report.h"
#include "tools/cli/text_file.h"

bool options_read_limits(struct options *options)
{
	const char *path = options->settings_file;
	struct text_error error;

	limits_choose(&options->settings.limits, options->settings.profile);
	if (!path)
		return true;

	char *text = text_file_read(path, "settings", LIMITS_FILE_KIB);
	bool is_good = text && (limits_parse(&options->settings.limits, text, &error) ||
				fail(false, "%s, line %u: %s", path, error.line, error.text));

	free(text);
	return is_good;
}

static bool limits_agree(const struct options *options, const struct fabric *fabric)
{
	struct limits wanted = fabric->settings.limits;
	uint32_t asked, has;
	const char *name;

	if (options->settings_file)
		wanted = options->settings.limits;
	for (size_t i = 0; (name = limits_describe(&wanted, i, &asked)); i++)
		if (limits_describe(&fabric->settings.limits, i, &has) && has != asked)
			return fail(false,
				    "fabric '%s' is running with a %s of %u, not %u; leave "
				    "--settings out, or choose another --fabric",
				    options->settings.name, name, has, asked);
	return true;
}

bool options_agree(const struct options *options, const struct fabric *fabric)
{
	if (fabric->settings.link == LINK_IWARP && options->settings.model == MODEL_MLX5)
		return fail(false, NO_IWARP_ON_MLX5);
	for (enum option_id id = 0; id < OPTION_SETTINGS; id++) {
		/* The fabric's model is only that of the programs which name none. */
		if (id == OPTION_MODEL || !(options->given & FABRIC_OPTIONS & OPTION_BIT(id)))
			continue;

		struct option_text asked = options_value(&options->settings, id);
		struct option_text has = options_value(&fabric->settings, id);

		if (strcmp(asked.text, has.text) != 0)
			return fail(
				false,
				"fabric '%s' is running %s --%s%s%s, not %s; leave the option out, "
				"or choose another --fabric",
				options->settings.name, has.text[0] ? "with" : "without",
				options_name(id), has.text[0] ? " " : "", has.text, asked.text);
	}
	if (options->topology_file && options->settings.topology != fabric->settings.topology)
		return fail(false,
			    "fabric '%s' is running %s; leave --topology out, or choose another "
			    "--fabric",
			    options->settings.name,
			    fabric->settings.topology ? "with another topology"
						      : "without a topology");
	return limits_agree(options, fabric);
}
