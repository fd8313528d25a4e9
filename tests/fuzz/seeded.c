/* Runs a fuzz target on a fixed sequence of random inputs, as a quick property test. */
#include "fuzz.h"

#include <stdio.h>

#define INPUTS 20000
#define MAX_BYTES 600

int main(void)
{
	const char *fewer = getenv("SOFTHCA_TEST_INPUTS");
	long inputs = fewer ? strtol(fewer, NULL, 10) : INPUTS;
	size_t word_count = 0;
	unsigned seed = 1;

	while (fuzz_words[word_count])
		word_count++;
	for (int input = 0; input < inputs; input++) {
		uint8_t data[2 * MAX_BYTES];
		size_t size = 0;

		for (size_t wanted = (size_t)rand_r(&seed) % (input % 2 ? 40 : MAX_BYTES);
		     size < wanted;) {
			if (!word_count || rand_r(&seed) % 8 == 0) {
				data[size++] = (uint8_t)rand_r(&seed);
				continue;
			}
			for (const char *c = fuzz_words[(size_t)rand_r(&seed) % word_count]; *c;
			     c++)
				data[size++] = (uint8_t)*c;
		}
		LLVMFuzzerTestOneInput(data, size);
	}
	printf("%ld inputs\n", inputs);
	return 0;
}
