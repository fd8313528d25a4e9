#include "ipc/explain.h"

#include "util/printable.h"

#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

void print_line(const char *format, ...)
{
	char text[1024], line[2 * sizeof(text)];
	scoped_errno();
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	printable(line, sizeof(line) - 1, text, sizeof(text));

	size_t length = strlen(line);

	/* One system call keeps the line whole among other writers, and cannot be cancelled. */
	line[length] = '\n';
	syscall(SYS_write, STDERR_FILENO, line, length + 1);
}

void keep_line(struct session *session, const char *line)
{
	struct arena_header *header = session->arena.header;

	if (header)
		snprintf(header->errors[header->error_count++ % RECENT_ERRORS], LINE_BYTES, "%.*s",
			 LINE_BYTES - 1, line);
}

/* `keeper` may be NULL. */
static PRINTF_LIKE(2, 0) void say(struct session *keeper, const char *format, va_list arguments)
{
	char line[LINE_BYTES];
	size_t used =
		min_u64((size_t)vsnprintf(line, sizeof(line), format, arguments), sizeof(line) - 1);

	snprintf(line + used, sizeof(line) - used, ": %s", explain_reason());
	explain_forget();
	if (keeper)
		keep_line(keeper, line);
	if (debug_settings.explains)
		print_line("softhca: %s", line);
}

void tell(struct session *session, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say(session, format, arguments);
	va_end(arguments);
}

void tell_in_passing(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (debug_settings.explains)
		say(NULL, format, arguments);
	va_end(arguments);
	explain_forget();
}

static struct cause *cause_of(struct session *session, uint32_t qpn)
{
	return &session->fabric->causes[qpn_place(qpn) % CAUSES];
}

void explain_leave(struct session *session, uint32_t qpn)
{
	struct cause *cause = cause_of(session, qpn);

	/* The peer may be reading what an earlier call left. */
	if (load_relaxed(&cause->qpn) == qpn &&
	    !strncmp(cause->text, explain_reason(), sizeof(cause->text) - 1))
		return;
	atomic_store(&cause->qpn, 0);
	snprintf(cause->text, sizeof(cause->text), "%s", explain_reason());
	store_release(&cause->qpn, qpn);
}

bool explain_recall(struct session *session, uint32_t qpn)
{
	const struct cause *cause = cause_of(session, qpn);
	char text[sizeof(cause->text)];

	if (!qpn || load_acquire(&cause->qpn) != qpn)
		return false;
	memcpy(text, cause->text, sizeof(text));
	atomic_thread_fence(memory_order_acquire);
	return load_relaxed(&cause->qpn) == qpn && text[0] &&
	       refuse(true, "%.*s", (int)sizeof(text) - 1, text);
}
