/* A fault plan; and the same text as one word of a command line. */
#include "fuzz.h"

#include "tools/cli/fault_spec.h"

#include <string.h>

const char *const fuzz_words[] = { "drop",
				   "=1%",
				   "=100%",
				   " delay=",
				   "5ms",
				   " rate=",
				   "10MB/s",
				   "\nstatus=",
				   "rem-op-err",
				   " verb=ibv_reg_mr",
				   " event=",
				   "PORT_ERR",
				   "\nlink-flap ",
				   "softhca0:1",
				   "\nsplit ",
				   "\npower-off ",
				   "host1",
				   "..",
				   " every=",
				   " nth=",
				   "3+",
				   ",qp=0x4",
				   " process=",
				   " opcode=recv",
				   "\"",
				   " = ",
				   "\n",
				   "#",
				   "version=1",
				   " clear",
				   ";",
				   NULL };

static void check(struct faults *faults, bool is_good, const struct text_error *error)
{
	require(is_good || error->text[0]);
	for (size_t i = 0; is_good && i < faults->count; i++) {
		const struct injection *terms = &faults->each[i].terms;

		require(terms->kind < INJECTION_KINDS && terms->chance <= CHANCE_ALWAYS &&
			terms->error > 0);
		require(terms->text[0] && strlen(terms->text) < sizeof(terms->text));
		require(!injection_has_link(terms->kind) || strchr(faults->each[i].target, ':'));
	}
	free(faults->each);
	*faults = (struct faults){ 0 };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	struct text_error error = { 0 };
	struct faults faults = { 0 };

	check(&faults, fault_spec_parse_plan(&faults, text, &error), &error);
	check(&faults, fault_spec_parse_words(&faults, (char *[]){ text, NULL }, &error), &error);
	free(text);
	return 0;
}
