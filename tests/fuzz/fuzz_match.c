/* The words of `softhca hairpin`. What they are read as must be a rule that the adapter takes. */
#include "front/verbs/flow_spec.h"
#include "fuzz.h"
#include "tools/nic/match.h"

const char *const fuzz_words[] = { " src-mac=",
				   " dst-mac=02:00:00:00:00:0",
				   " type=0x",
				   " vlan=",
				   " src-ip=10.0.0.",
				   " dst-ip=fd00::",
				   " proto=udp",
				   " dst-port=",
				   "/",
				   "1",
				   "8",
				   "33",
				   NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *line = strndup((const char *)data, size), *words[16] = { NULL }, *rest = NULL;
	struct text_error error;
	struct match match;

	for (size_t i = 0; line && i + 1 < ARRAY_SIZE(words); i++)
		words[i] = strtok_r(i ? NULL : line, " ", &rest);
	if (match_parse(&match, words, &error)) {
		struct match_rule rule = match_rule(&match, 1, 0);
		struct flow_actions actions;
		struct rule_terms terms;

		require(!flow_spec_read(&rule.attr, &terms, &actions));
		require(!memcmp(terms.mask.words, &match.mask,
				offsetof(struct frame_fields, parts)));
	}
	free(line);
	return 0;
}
