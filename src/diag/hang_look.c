#include "diag/hang_look.h"

#include "diag/far_end.h"

#include <stdarg.h>

void hang_add(struct hang_look *look, enum hang_kind kind, uint32_t number, const char *format, ...)
{
	uint64_t subject = (uint64_t)kind << 32 | number;
	va_list arguments;

	for (uint32_t i = 0; i < look->count; i++)
		if (look->subjects[i] == subject)
			return;
	if (look->count == MAX_HANGS)
		return;

	char *line = look->lines[look->count];
	int used = snprintf(line, HANG_BYTES,
			    "%s hangs: ", process_text(look->hca->session.member).text);

	look->subjects[look->count++] = subject;
	va_start(arguments, format);
	vsnprintf(line + used, HANG_BYTES - (size_t)used, format, arguments);
	va_end(arguments);
}

bool hang_waits_on(const struct hang_look *look, const struct thread *thread, uint32_t cq)
{
	if (cq >= look->cq_end || !look->cqs[cq].serial)
		return false;
	if (thread->doing == DOING_POLLS)
		return look->cqs[cq].poller == thread->waiter && hang_is_polled(look, cq);
	return thread->doing == DOING_AWAIT_FD && thread->fd == look->cqs[cq].fd;
}

static bool is_waiting(const struct hang_look *look, const struct thread *thread)
{
	if (thread->doing == DOING_ANYTHING || thread->doing == DOING_SELECT ||
	    !hang_has_lasted(look, thread->since_ns))
		return false;
	/* A new client would wake it. */
	if (thread->doing == DOING_AWAIT_CM)
		return !look->listens;
	for (uint32_t cq = 0; thread->doing == DOING_AWAIT_FD && cq < look->cq_end; cq++)
		if (hang_waits_on(look, thread, cq))
			return true;
	return thread->doing != DOING_AWAIT_FD;
}

bool hang_all_wait(const struct hang_look *look, const struct thread *spared)
{
	const struct threads *threads = look->threads;

	for (const struct thread *thread = threads->each; thread < threads->each + threads->count;
	     thread++)
		if (thread != spared && !is_waiting(look, thread))
			return false;
	return threads->has_all;
}
