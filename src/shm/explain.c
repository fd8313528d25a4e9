#include "shm/explain.h"

#include "shm/session.h"

#include <stdarg.h>
#include <stdio.h>

void explain(const char *format, ...)
{
	struct arena_header *header = session.arena.header;
	va_list arguments;

	if (!header)
		return;

	uint32_t place = atomic_fetch_add(&header->reason_count, 1) % REASON_COUNT;

	va_start(arguments, format);
	vsnprintf(header->reasons[place], REASON_BYTES, format, arguments);
	va_end(arguments);
}
