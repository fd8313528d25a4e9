/* A line of /proc/PID/maps, whose file name is anybody's choice, and the flags in smaps. */
#include "fuzz.h"

#include "mem/attributes.h"
#include "util/vma.h"

#include <string.h>

const char *const fuzz_words[] = { "1000-2000 ", "rw-p ", "00 ", "fe:01 ", "12 ",
				   "/a",	 "-",	  " lo", " nr",	   NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *line = strndup((const char *)data, size);
	struct vma vma;
	uint32_t flags;

	if (line && attributes_parse(line, &flags) && flags)
		require(strlen(line) >= 3);
	if (line && vma_parse(line, &vma))
		require(vma.start < vma.end &&
			strnlen(vma.name, sizeof(vma.name)) < sizeof(vma.name));
	free(line);
	return 0;
}
