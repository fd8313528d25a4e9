#include "tools/cli/trace_export.h"

#include "abi/names.h"
#include "abi/verb.h"
#include "tools/cli/inspect_process.h"
#include "tools/cli/report.h"
#include "tools/cli/trace_lives.h"
#include "util/os.h"

static void add_verb(struct trace_file *file, const struct trace_event *event)
{
	uint64_t end_ns = max_u64(event->end_ns ? event->end_ns : file->end_ns, event->start_ns);
	json_t *arguments = json_object();

	if (event->name[0])
		json_object_set_new(arguments, "on",
				    inspect_text(event->name, sizeof(event->name)));
	if (event->kind == EVENT_EMPTY_POLLS)
		json_object_set_new(arguments, "polls", json_integer(event->count));
	else
		json_object_set_new(arguments, "result",
				    !event->end_ns	? json_string("has not returned")
				    : event->result < 0 ? json_string(error_name(-event->result))
							: json_integer(event->result));
	trace_file_add(file, "X", event, event->start_ns,
		       json_pack("{ss ss so so}", "name",
				 event->kind == EVENT_VERB ? verb_name(event->verb % VERB_COUNT)
							   : "empty polls",
				 "cat", "verb", "dur",
				 trace_file_microseconds(end_ns - event->start_ns), "args",
				 arguments));
}

static void add_name(struct trace_file *file, const struct journal *journal,
		     const struct trace_event *event, int32_t named[JOURNAL_NAMES])
{
	uint32_t place = (uint32_t)event->pid % JOURNAL_NAMES;
	const struct process *process = &journal->names[place];

	if (named[place] == event->pid || process->pid != event->pid)
		return;
	named[place] = event->pid;
	trace_file_add(file, "M", event, 0,
		       json_pack("{ss s{so}}", "name", "process_name", "args", "name",
				 inspect_text(process->name, sizeof(process->name))));
}

/* Other programs may still be writing. */
static bool read_event(const struct journal *journal, uint64_t place, struct trace_event *event)
{
	const struct trace_event *slot = &journal->events[place % JOURNAL_EVENTS];

	if (slot->stamp != (uint32_t)place + 1)
		return false;
	memcpy(event, slot, sizeof(*event));
	return slot->stamp == (uint32_t)place + 1;
}

void trace_export(const struct journal_reader *reader, FILE *out, const char *path)
{
	static int32_t named[JOURNAL_NAMES];
	const struct journal *journal = reader->journal;
	uint64_t end = journal->event_count, count = 0;
	uint64_t first = end - min_u64(end - reader->first_event, JOURNAL_EVENTS);
	struct trace_file file = { out, reader->start_ns, os_now_ns() };
	struct trace_lives lives = { &file };
	struct trace_event *events = calloc(end - first + 1, sizeof(*events));

	for (uint64_t place = first; events && place < end; place++)
		count += read_event(journal, place, &events[count]);
	fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", out);
	for (const struct trace_event *event = events; event < events + count; event++) {
		add_name(&file, journal, event, named);
		if (event->kind == EVENT_VERB || event->kind == EVENT_EMPTY_POLLS)
			add_verb(&file, event);
		else
			trace_lives_add(&lives, event);
	}
	trace_lives_finish(&lives);
	fputs("\n]}\n", out);
	if (count < end - reader->first_event)
		report("%s has the last %" PRIu64 " of %" PRIu64 " events", path, count,
		       end - reader->first_event);
	free(events);
}
