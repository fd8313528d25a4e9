/* A settings file. */
#include "fuzz.h"

#include "manager/limits.h"

#include <string.h>

const char *const fuzz_words[] = { "max_qp", "MAX_CQE", "version", " = ", ":",	"1",
				   "0x10",   "4096",	"\n",	   "# ",  "\"", NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct limits limits;
	struct text_error error;
	char *text = strndup((const char *)data, size);

	limits_choose(&limits, PROFILE_TINY);
	if (limits_parse(&limits, text, &error))
		require(limits.sge >= 1 && limits.objects[RESOURCE_QP] - 1 < 1 << 20);
	else
		require(error.line - 1 <= size && strlen(error.text));
	free(text);
	return 0;
}
