#include "diag/finding.h"

#include "diag/source_lines.h"
#include "ipc/explain.h"

#include <stdarg.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void count(struct fabric *fabric)
{
	struct run *run = &fabric->runs[debug_settings.run % MAX_RUNS];

	fabric->findings++;
	if (debug_settings.run && run->id == debug_settings.run)
		run->findings++;
	else
		fabric->stray_findings++;
}

void finding_report(struct session *session, struct finding finding, const char *format, ...)
{
	char line[LINE_BYTES];
	int used = snprintf(line, sizeof(line), "check '%s': ", check_name(finding.kind)),
	    cancellation;
	va_list arguments;

	if (!finding_is_new(finding.kind, finding.at))
		return;
	((struct stack *)finding.at)->reported |= 1U << finding.kind;
	va_start(arguments, format);
	vsnprintf(line + used, sizeof(line) - (size_t)used, format, arguments);
	va_end(arguments);
	keep_line(session, line);
	if (session->fabric)
		count(session->fabric);

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&mutex);
	print_line("softhca: %s", line);
	source_lines_print(finding.at);
	if (finding.other) {
		print_line("softhca:   it was %s by", finding.other_is);
		source_lines_print(finding.other);
	}
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(cancellation, NULL);
}

void finding_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
