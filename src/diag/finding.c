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
static void report(struct session *session, const struct finding *finding, struct draft *draft)
{
	struct cited first = { "", finding->at, finding->shown };
	struct stack_record *stack = draft->record.stacks;

	source_lines_split(text_of(first, draft), stack);
	if (suppressions_match(debug_settings.suppressions, finding->kind, stack, false))
		return;
	source_lines_start();
	scoped_mutex(&mutex);
	add_stack(draft, first);
	if (suppressions_match(debug_settings.suppressions, finding->kind, stack, true))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(finding->others); i++)
		add_stack(draft, finding->others[i]);
	publish(session, &draft->record);
}

void finding_report(struct session *session, struct finding finding, const char *format, ...)
{
	uint32_t bit = 1U << finding.kind;
	int cancellation;
	va_list arguments;
	scoped_errno();

	if (!debug_has_check(finding.kind) || finding_is_under_way ||
	    atomic_fetch_or(&((struct stack *)finding.at)->reported, bit) & bit)
		return;
	finding_is_under_way = true;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);

	/* The heap may be what has been damaged. */
	struct draft *draft = mapping_create_scratch(sizeof(*draft));

	if (draft) {
		draft->record.kind = finding.kind;
		va_start(arguments, format);
		vsnprintf(draft->record.text, sizeof(draft->record.text), format, arguments);
		va_end(arguments);
		report(session, &finding, draft);
		mapping_destroy_scratch(draft, sizeof(*draft));
	} else {
		print_line("softhca: check '%s' has a finding, and no memory to show it",
			   check_name(finding.kind));
		count(session->fabric);
	}
	pthread_setcancelstate(cancellation, NULL);
	finding_is_under_way = false;
}

void finding_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
