#include "tools/cli/report.h"

#include <stdarg.h>

void report(const char *format, ...)
{
	char text[1024], line[4 * sizeof(text)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	printable(line, sizeof(line), text, sizeof(text));
	fprintf(stderr, "softhca: %s\n", line);
}

void print_for_shell(const char *text)
{
	putchar('\'');
	for (; *text; text++)
		if (*text == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*text);
	putchar('\'');
}
