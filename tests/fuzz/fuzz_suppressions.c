/* A suppression file, and what it gives; and the same bytes as if the variable had them. */
#include "fuzz.h"

#include "ipc/suppressions.h"
#include "tools/cli/suppression_file.h"

const char *const fuzz_words[] = { "{\nname\n",	  "softhca:leaks\n",
				   "softhca:*\n", "Memcheck:Leak\n",
				   "fun:",	  "obj:",
				   "src:",	  "...\n",
				   "\n}\n",	  "main",
				   "*",		  "\n",
				   " # ",	  "|",
				   ";",		  NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct stack_record stack = {
		.count = 2, .frames = { { "post", "a.c", "/lib/liba.so", 1, 2 }, { "main" } }
	};
	char *text = strndup((const char *)data, size), *rules = NULL;
	size_t length;
	FILE *out = open_memstream(&rules, &length);
	struct text_error error;

	suppressions_match(text, CHECK_LEAKS, &stack, true);

	bool is_read = suppression_file_parse(text, out, &error);

	fclose(out);
	if (is_read) {
		enum suppression_verdict quick =
			suppressions_match(rules, CHECK_LEAKS, &stack, false);
		bool matches = suppressions_match(rules, CHECK_LEAKS, &stack, true) == SUPPRESSED;

		require(!length || rules[length - 1] == SUPPRESSION_END);
		require(quick == SUPPRESSED_BY_NAMES_PERHAPS || matches == (quick == SUPPRESSED));
	} else {
		require(error.line - 1 <= size && strlen(error.text));
	}
	free(rules);
	free(text);
	return 0;
}
