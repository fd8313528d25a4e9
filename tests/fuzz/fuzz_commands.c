/* The ConnectX's commands, each of them a good one with a few bytes changed. */
#include "connectx.h"

const char *const fuzz_words[] = { NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	bool is_damaged = false;

	connectx_begin();
	for (enum step step = PD; step < STEPS; step++) {
		uint8_t in[COMMAND_BYTES], choice = take(&input);
		size_t length = choice == UINT8_MAX ? take(&input) : sizeof(in);

		write_command(step, in);
		damage(&input, choice, in, sizeof(in));
		is_damaged |= choice >= DAMAGES;
		require(!run_command(step, in, length) || is_damaged);
	}
	connectx_end();
	return 0;
}
