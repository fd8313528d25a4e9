/* A line of /proc/PID/maps, whose file name is anybody's choice. */
#include "fuzz.h"

#include "base/vma.h"

#include <string.h>

const char *const fuzz_words[] = { "1000-2000 ", "rw-p ", "00 ", "fe:01 ", "12 ", "/a", "-", NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *line = strndup((const char *)data, size);
	struct vma vma;

	if (line && vma_parse(line, &vma))
		require(vma.start < vma.end &&
			strnlen(vma.name, sizeof(vma.name)) < sizeof(vma.name));
	free(line);
	return 0;
}
