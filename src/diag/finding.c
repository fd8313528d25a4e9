#include "diag/finding.h"

#include "diag/source_lines.h"
#include "ipc/journal_feed.h"
#include "ipc/suppressions.h"
#include "util/lock.h"
#include "util/mapping.h"

#include <stdarg.h>

#define INDENT "softhca:     "

THREAD_LOCAL bool finding_is_under_way;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Too large for a program's stack. */
struct draft {
	struct finding_record record;
	struct stack_text text;
	int cancellation, error;
};

static void count(struct fabric *fabric)
{
	struct run *run = &fabric->runs[debug_settings.run % MAX_RUNS];

	fabric->findings++;
	if (debug_settings.run && run->id == debug_settings.run)
		run->findings++;
	else
		fabric->stray_findings++;
}

static const struct stack_text *text_of(struct cited cited, struct draft *draft)
{
	if (cited.text)
		return cited.text;
	stack_write(cited.stack, &draft->text);
	return &draft->text;
}

static void add_stack(struct draft *draft, struct cited cited)
{
	if (!cited.stack && !cited.text)
		return;

	struct stack_record *stack = &draft->record.stacks[draft->record.stack_count++];

	snprintf(stack->role, sizeof(stack->role), "%s", cited.role);
	source_lines_find(text_of(cited, draft), stack);
}

static void print_stack(const struct stack_record *stack)
{
	if (stack->role[0])
		print_line("softhca:   it was %s by", stack->role);
	for (const struct frame_record *frame = stack->frames; frame < stack->frames + stack->count;
	     frame++) {
		const char *function = frame->function[0] ? frame->function : "?";

		if (frame->file[0])
			print_line(INDENT "%s at %s:%u", function, frame->file, frame->line);
		else
			print_line(INDENT "%s in %s+%#" PRIx64, function, frame->object,
				   frame->offset);
	}
}

static void publish(struct session *session, struct finding_record *record)
{
	char line[LINE_BYTES + 32];

	snprintf(line, sizeof(line), "check '%s': %s", check_name(record->kind), record->text);
	keep_line(session, line);
	print_line("softhca: %s", line);
	for (uint32_t i = 0; i < record->stack_count; i++)
		print_stack(&record->stacks[i]);
	if (!session->member)
		return;
	record->run = debug_settings.run;
	record->process = session->member->process;
	journal_add_finding(session, record);
	count(session->fabric);
}

/* Reading debugging files is slow, and many suppressions need only the names of objects. */
static bool is_suppressed(enum check_kind kind, struct cited first, struct draft *draft)
{
	const struct stack_text *text = text_of(first, draft);
	struct stack_record *stack = draft->record.stacks;

	source_lines_split(text, stack);

	enum suppression_verdict verdict =
		suppressions_match(debug_settings.suppressions, kind, stack, false);

	if (verdict != SUPPRESSED_BY_NAMES_PERHAPS)
		return verdict == SUPPRESSED;
	source_lines_start();
	scoped_mutex(&mutex);
	source_lines_find(text, stack);
	return suppressions_match(debug_settings.suppressions, kind, stack, true) == SUPPRESSED;
}

/* Returns NULL without memory. The heap may be what has been damaged, and so is not used. */
static struct draft *begin(void)
{
	struct draft *draft = mapping_create_scratch(sizeof(*draft));

	if (draft) {
		finding_is_under_way = true;
		draft->error = errno;
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &draft->cancellation);
	}
	return draft;
}

static void end(struct draft *const *draft)
{
	if (!*draft)
		return;
	pthread_setcancelstate((*draft)->cancellation, NULL);
	errno = (*draft)->error;
	finding_is_under_way = false;
	mapping_destroy_scratch(*draft, sizeof(**draft));
}

bool finding_is_suppressed(enum check_kind kind, const struct stack *at)
{
	SCOPED(end) struct draft *draft = begin();

	return draft && is_suppressed(kind, (struct cited){ "", at }, draft);
}

static void report(struct session *session, const struct finding *finding, struct draft *draft)
{
	struct cited first = { "", finding->at, finding->shown };

	if (is_suppressed(finding->kind, first, draft))
		return;
	source_lines_start();
	scoped_mutex(&mutex);
	add_stack(draft, first);
	for (size_t i = 0; i < ARRAY_SIZE(finding->others); i++)
		add_stack(draft, finding->others[i]);
	publish(session, &draft->record);
}

void finding_report(struct session *session, struct finding finding, const char *format, ...)
{
	uint32_t bit = 1U << finding.kind;
	va_list arguments;

	if (!debug_has_check(finding.kind) || finding_is_under_way ||
	    atomic_fetch_or(&((struct stack *)finding.at)->reported, bit) & bit)
		return;

	SCOPED(end) struct draft *draft = begin();

	if (!draft) {
		print_line("softhca: check '%s' has a finding, and no memory to show it",
			   check_name(finding.kind));
		count(session->fabric);
		return;
	}
	draft->record.kind = finding.kind;
	va_start(arguments, format);
	vsnprintf(draft->record.text, sizeof(draft->record.text), format, arguments);
	va_end(arguments);
	report(session, &finding, draft);
}

void finding_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
