/* `softhca why`: has each process watch its own waits, and prints what they find. */
#include "tools/cli/commands.h"

#include "ipc/inquiry.h"
#include "tools/cli/inspect.h"
#include "tools/cli/inspect_process.h"
#include "tools/cli/member_view.h"
#include "tools/cli/report.h"
#include "util/os.h"

/* A thread's first two looks show what it does. A circle shows a look after its members' waits. */
#define WATCHES (HANG_MS / WATCH_MS + 4)
#define PATIENCE_NS (NS_PER_MS * 3 * HANG_MS)

/* Processes go on watching for a little, so that the slowest still finds the others at it. */
#define SPARE_WATCHES 8

struct asked {
	uint32_t member_id, first_watch;
};

static void add_line(json_t *lines, const struct member_view *view, const char *text)
{
	json_array_append_new(
		lines, json_pack("{si so so}", "pid", (int)view->process.pid, "name",
				 inspect_text(view->process.name, sizeof(view->process.name)),
				 "line", inspect_text(text, HANG_BYTES)));
}

static void collect(const struct attachment *attachment, struct asked asked, uint64_t deadline_ns,
		    json_t *found)
{
	SCOPED(member_view_close) struct member_view view = { 0 };
	char line[HANG_BYTES];

	if (!member_view_open(&view, attachment, asked.member_id))
		return;

	const struct inquiry *inquiry = &view.arena->header->inquiry;
	bool answers = inquiry_await(view.arena, deadline_ns - PATIENCE_NS / 2);

	while (answers && inquiry->watches - asked.first_watch < WATCHES &&
	       member_view_is_present(&view) && (answers = os_now_ns() < deadline_ns))
		os_sleep_ns(10 * NS_PER_MS);
	if (!member_view_is_present(&view))
		return;
	for (uint32_t i = 0; answers && i < min_u64(inquiry->hang_count, MAX_HANGS); i++) {
		inquiry_read(view.arena, INQUIRY_HANGS, i, line, sizeof(line));
		add_line(json_object_get(found, "hangs"), &view, line);
	}
	snprintf(line, sizeof(line), "process %d (%.16s) does not answer: it may be stopped",
		 view.process.pid, view.process.name);
	if (!answers)
		add_line(json_object_get(found, "silent"), &view, line);
}

static json_t *inquire(const struct attachment *attachment)
{
	static struct asked asked[MAX_MEMBERS];
	json_t *found = json_pack("{s[] s[]}", "hangs", "silent");
	uint32_t count = 0;

	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		SCOPED(member_view_close) struct member_view view = { 0 };
		uint32_t member_id = member_id_of(&attachment->fabric->members[slot]);

		if (!member_id || !member_view_open(&view, attachment, member_id))
			continue;
		asked[count++] = (struct asked){ member_id, view.arena->header->inquiry.watches };
		inquiry_ask(view.arena, view.doorbell, WATCHES + SPARE_WATCHES);
	}

	uint64_t deadline_ns = os_now_ns() + PATIENCE_NS;

	for (uint32_t i = 0; i < count; i++)
		collect(attachment, asked[i], deadline_ns, found);
	return found;
}

static size_t print_lines(const json_t *found, const char *key)
{
	const json_t *lines = json_object_get(found, key);

	for (size_t i = 0; i < json_array_size(lines); i++)
		puts(string_at(json_array_get(lines, i), "line"));
	return json_array_size(lines);
}

int command_why(const struct options *options)
{
	struct attachment attachment;
	struct options named = *options;

	if (attach_to_any(&attachment, &named, false))
		return EXIT_FAILURE;

	json_t *found = inquire(&attachment);

	if (!found)
		return fail(EXIT_FAILURE, "out of memory");
	if (options->given & OPTION_BIT(OPTION_JSON)) {
		json_dumpf(found, stdout, JSON_INDENT(2));
		putchar('\n');
	} else if (!(print_lines(found, "hangs") + print_lines(found, "silent"))) {
		printf("Each wait on fabric '%s' can still end.\n", named.settings.name);
	}
	json_decref(found);
	return EXIT_SUCCESS;
}
