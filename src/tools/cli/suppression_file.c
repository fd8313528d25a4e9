#include "tools/cli/suppression_file.h"

#include "ipc/suppressions.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/text_file.h"

#include <ctype.h>

#define SHIPPED_FILE "middleware.supp"
#define MOST_FILE_KIB 1024
/* They travel in one variable, which Linux limits to twice this. */
#define MOST_BYTES (64 * KIB)

enum expecting { AN_OPENING, A_NAME, THE_KINDS, A_FIRST_FRAME, A_FRAME, ANOTHER_TOOLS_END };

struct parser {
	enum expecting expecting;
	FILE *out;
	struct text_error *error;
};

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	return text + strspn(text, " \t");
}

static bool take_kinds(struct parser *parser, char *line)
{
	char *tools = strsep(&line, ":"), *out = line;
	uint32_t kinds = (1U << CHECK_KINDS) - 1 - (1U << CHECK_LATE) - (1U << CHECK_POISON);

	if (!line || strstr("fun obj src", trim(tools)))
		return text_mistake(parser->error,
				    "after its name, a suppression needs a line such as "
				    "'softhca:leaks'");
	/* One file may serve valgrind too. */
	if (strcasecmp(tools, "softhca") != 0) {
		parser->expecting = ANOTHER_TOOLS_END;
		return strcasestr("Memcheck,Helgrind,DRD,Memcheck", tools) ||
		       text_mistake(parser->error, "the tool must be softhca, not '%.60s'", tools);
	}
	for (const char *in = line; (*out = *in); in++)
		out += !isblank((unsigned char)*in);
	if (strcmp(line, "*") != 0 && !debug_settings_parse_checks(line, &kinds))
		return text_mistake(parser->error,
				    "the kind must be '*', or one or more of " CHECK_NAMES
				    ", not '%.60s'",
				    line);
	fprintf(parser->out, "%u", kinds);
	parser->expecting = A_FIRST_FRAME;
	return true;
}

static bool take_frame(struct parser *parser, char *line)
{
	static const char *const labels[] = { "fun", "obj", "src" };
	char *pattern = strchr(line, ':');

	parser->expecting = A_FRAME;
	/* An editor may have made one character of the dots. */
	if (!strcmp(line, ANY_FRAMES) || !strcmp(line, "…"))
		return fprintf(parser->out, "%c" ANY_FRAMES, SUPPRESSION_FRAME);
	for (size_t i = 0; pattern && i < ARRAY_SIZE(labels); i++) {
		if (strncasecmp(line, labels[i], 3) != 0 ||
		    line + 3 + strspn(line + 3, " \t") != pattern)
			continue;
		pattern = trim(pattern + 1);
		if (!*pattern || strlen(pattern) >= MAX_PATTERN_BYTES - 4)
			return text_mistake(parser->error, "a pattern must have 1 to %d bytes",
					    MAX_PATTERN_BYTES - 5);
		fprintf(parser->out, "%c%s:", SUPPRESSION_FRAME, labels[i]);
		/* Only '*' and '?' are special, and '?' stands for what cannot be passed on. */
		for (; *pattern; pattern++)
			fputc(strchr("|;[\\", *pattern) ? '?' : *pattern, parser->out);
		return true;
	}
	return text_mistake(
		parser->error,
		"a frame must be fun:NAME, obj:FILE, src:FILE or '...', and the last is "
		"followed by '}'; this is '%.60s'",
		line);
}

static bool take_line(struct parser *parser, char *line)
{
	bool closes = !strcmp(line, "}");

	if (closes && parser->expecting >= A_FRAME) {
		if (parser->expecting == A_FRAME)
			fputc(SUPPRESSION_END, parser->out);
		parser->expecting = AN_OPENING;
		return true;
	}
	if (parser->expecting == AN_OPENING) {
		parser->expecting = A_NAME;
		return !strcmp(line, "{") ||
		       text_mistake(parser->error,
				    "a suppression begins with '{' on a line of its own, "
				    "not with '%.60s'",
				    line);
	}
	if (closes)
		return text_mistake(parser->error, "a suppression needs a name, a line such as "
						   "'softhca:leaks', and at least one frame");
	if (parser->expecting == A_NAME) {
		parser->expecting = THE_KINDS;
		return true;
	}
	if (parser->expecting == THE_KINDS)
		return take_kinds(parser, line);
	if (parser->expecting != ANOTHER_TOOLS_END)
		return take_frame(parser, line);
	return strcmp(line, "{") != 0 ||
	       text_mistake(parser->error, "the suppression before this one lacks its '}'");
}

/* A '#' after a blank begins a comment too. */
static char *without_comment(char *line)
{
	for (char *at = line; (at = strchr(at, '#')); at++) {
		if (at == line || isblank((unsigned char)at[-1])) {
			*at = '\0';
			break;
		}
	}
	return trim(line);
}

bool suppression_file_parse(char *text, FILE *out, struct text_error *error)
{
	struct parser parser = { AN_OPENING, out, error };
	unsigned number = 0;

	error->line = 1;
	for (char *line; (line = strsep(&text, "\n"));) {
		number++;
		if (!*(line = without_comment(line)))
			continue;
		error->line = number;
		if (!take_line(&parser, line))
			return false;
	}
	return parser.expecting == AN_OPENING ||
	       text_mistake(error, "the last suppression lacks its '}'");
}

/* An outer `softhca run` may have passed them on already. */
static bool add_file(const char *path, const char *inherited, FILE *out)
{
	char *text = text_file_read(path, "suppressions", MOST_FILE_KIB), *rules = NULL;
	size_t length;
	FILE *own = text ? open_memstream(&rules, &length) : NULL;
	struct text_error error;
	bool is_read = own && (suppression_file_parse(text, own, &error) ||
			       fail(false, "%s:%u: %s", path, error.line, error.text));

	if (own && !fclose(own) && is_read && !strstr(inherited, rules))
		fputs(rules, out);
	free(rules);
	free(text);
	return is_read;
}

bool suppression_files_read(struct options *options)
{
	const char *inherited = getenv(SUPPRESSED_VARIABLE) ?: "";
	bool has_shipped = !(options->given & OPTION_BIT(OPTION_CHECK_ALL)), is_read = true;
	char shipped[PATH_MAX];
	size_t length = 0;

	if (!(options->given & OPTION_BIT(OPTION_CHECK)))
		return true;

	FILE *out = open_memstream(&options->suppressed, &length);

	if (!out)
		return fail(false, "out of memory");
	fputs(inherited = has_shipped ? inherited : "", out);
	if (has_shipped)
		is_read = program_find_helper(SHIPPED_FILE, shipped) &&
			  add_file(shipped, inherited, out);
	for (const char *const *path = options->suppression_files; is_read && *path; path++)
		is_read = add_file(*path, inherited, out);
	if (fclose(out))
		return fail(false, "out of memory");
	return is_read && (length <= MOST_BYTES ||
			   fail(false, "the suppressions' patterns have %zu KiB, and may have %llu",
				length / 1024, MOST_BYTES / KIB));
}
