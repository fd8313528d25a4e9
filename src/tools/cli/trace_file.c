#include "tools/cli/trace_file.h"

void trace_file_add(struct trace_file *file, const char *phase, const struct trace_event *where,
		    uint64_t time_ns, json_t *fields)
{
	char text[1024];

	json_object_set_new_nocheck(fields, "ph", json_string_nocheck(phase));
	json_object_set_new_nocheck(fields, "pid", json_integer(where->pid));
	json_object_set_new_nocheck(fields, "tid", json_integer(where->tid));
	json_object_set_new_nocheck(
		fields, "ts", trace_file_microseconds(time_ns - min_u64(time_ns, file->start_ns)));

	size_t length =
		json_dumpb(fields, text, sizeof(text), JSON_COMPACT | JSON_REAL_PRECISION(15));

	if (length && length <= sizeof(text)) {
		fputs(file->written++ ? ",\n" : "\n", file->out);
		fwrite(text, 1, length, file->out);
	}
	json_decref(fields);
}
