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
		for (unsigned changes = choice < 0xe0 ? 0 : choice % 8; changes; changes--) {
			size_t at = (size_t)take(&input) << 8;

			at = (at | take(&input)) % sizeof(in);
			in[at] ^= choice & 8 ? take(&input) : (uint8_t)(1 << take(&input) % 8);
		}
		is_damaged |= choice >= 0xe0;
		require(!run_command(step, in, length) || is_damaged);
	}
	connectx_end();
	return 0;
}
