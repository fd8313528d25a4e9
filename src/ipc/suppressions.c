#include "ipc/suppressions.h"

#include <fnmatch.h>

/* As in valgrind, a file may go by its last name, and a line may follow it. */
static bool is_at_source(const struct frame_record *frame, const char *pattern)
{
	const char *names[] = { frame->file, basename(frame->file) };
	char place[sizeof(frame->file) + 16];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		snprintf(place, sizeof(place), "%s:%u", names[i], frame->line);
		if (!fnmatch(pattern, names[i], 0) || !fnmatch(pattern, place, 0))
			return true;
	}
	return false;
}

static bool frame_matches(const struct frame_record *frame, const char *pattern, bool has_names)
{
	if (!strncmp(pattern, "obj:", 4))
		return !fnmatch(pattern + 4, frame->object, 0);
	if (!strncmp(pattern, "fun:", 4))
		return has_names && !fnmatch(pattern + 4, frame->function, 0);
	return has_names && !strncmp(pattern, "src:", 4) && is_at_source(frame, pattern + 4);
}

/* `next` has a bit for each frame at which the rest of the suppression may begin. */
static uint64_t step(uint64_t next, const char *pattern, const struct stack_record *stack,
		     bool has_names)
{
	uint64_t after = 0;

	if (!strcmp(pattern, ANY_FRAMES))
		return next | -next;
	for (uint32_t i = 0; i < stack->count; i++)
		if (next >> i & 1 && frame_matches(&stack->frames[i], pattern, has_names))
			after |= 2ULL << i;
	return after;
}

enum suppression_verdict suppressions_match(const char *suppressions, enum check_kind kind,
					    const struct stack_record *stack, bool has_names)
{
	static const char ends[] = { SUPPRESSION_FRAME, SUPPRESSION_END, 0 };
	enum suppression_verdict verdict = NOT_SUPPRESSED;

	for (const char *at = suppressions; at && *at; at += *at != 0) {
		uint64_t next = strtoul(at, NULL, 10) >> kind & 1;
		char pattern[MAX_PATTERN_BYTES];

		for (at += strcspn(at, ends); *at == SUPPRESSION_FRAME;) {
			size_t length = strcspn(++at, ends);

			snprintf(pattern, sizeof(pattern), "%.*s", (int)length, at);
			if (next && !has_names &&
			    (!strncmp(pattern, "fun:", 4) || !strncmp(pattern, "src:", 4)))
				verdict = SUPPRESSED_BY_NAMES_PERHAPS;
			next = step(next, pattern, stack, has_names);
			at += length;
		}
		if (next)
			return SUPPRESSED;
	}
	return verdict;
}
