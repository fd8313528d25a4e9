#include "unit.h"

#include "util/vma.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

TEST(parses_a_line)
{
	struct vma vma;

	assert_true(vma_parse("7f00-7f80 rw-s 0100 fe:1a 77      /dev/shm/a b (deleted)", &vma));
	assert_true(vma.start == 0x7f00 && vma.end == 0x7f80 && vma.offset == 0x100 && vma.shared);
	assert_int_equal(vma.device, makedev(0xfe, 0x1a));
	assert_int_equal(vma.inode, 77);
	assert_int_equal(vma.protection, PROT_READ | PROT_WRITE);
	assert_string_equal(vma.name, "/dev/shm/a b (deleted)");
	assert_true(vma_parse("1000-2000 --xp 00000000 00:00 0 ", &vma));
	assert_string_equal(vma.name, "");
	assert_false(vma_parse("1000-2000 rw", &vma));
}

/* Enough mappings that the text runs over several buffers. */
TEST(both_ways_of_reading_find_the_same_mappings)
{
	enum { PAGES = 600 };
	uint64_t page = (uint64_t)getpagesize();
	char *base = mmap(NULL, (PAGES + 2) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (uint64_t i = 1; i <= PAGES; i++)
		mprotect(base + i * page, page, i % 2 ? PROT_READ : PROT_READ | PROT_WRITE);
	for (int scan = 0; scan < 2; scan++) {
		struct vma_reader reader;
		struct vma vma;

		assert_int_equal(vma_open(&reader, scan ? VMA_MOST : VMA_FEW), 0);
		for (uint64_t i = 1; i <= PAGES; i++) {
			assert_true(vma_next(
				&reader, (struct range){ (uintptr_t)base + page + 1, UINT64_MAX },
				&vma));
			assert_int_equal(vma.start, (uintptr_t)base + i * page);
			assert_int_equal(vma.end, vma.start + page);
			assert_int_equal(vma.protection,
					 i % 2 ? PROT_READ : PROT_READ | PROT_WRITE);
			assert_true(!vma.shared && !vma.inode && !vma.name[0]);
		}
		vma_close(&reader);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(parses_a_line),
		cmocka_unit_test(both_ways_of_reading_find_the_same_mappings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
