#include "util/reason.h"

#include <stdarg.h>

static THREAD_LOCAL char reason[REASON_BYTES];

void explain(const char *format, ...)
{
	char text[REASON_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	memcpy(reason, text, strlen(text) + 1);
}

int refuse_system(int error, const char *what)
{
	return refuse(error, "cannot %s: %s", what, strerror(-error));
}

const char *explain_reason(void)
{
	return reason[0] ? reason : "no reason was given";
}

bool explain_has_reason(void)
{
	return reason[0];
}

void explain_forget(void)
{
	reason[0] = 0;
}
