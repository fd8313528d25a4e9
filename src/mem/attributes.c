#include "mem/attributes.h"

#include "util/mapping.h"
#include "util/os.h"

#include <linux/mempolicy.h>

/*
 * Only smaps shows a mapping's flags, and reading it walks the page tables of every mapping before
 * that one. So one page goes for a moment to an address that is below all others.
 */
#define PROBE_ADDRESS (512 * KIB)

/* Less than one entry of smaps, so that the kernel does not prepare the next. */
#define SMAPS_STEP 256

#define NODE_BITS (NODE_WORDS * 64 + 1)

enum { NO_RESERVE, LOCKED, LOCKED_ON_FAULT, FIRST_ADVICE };

/* A flag's bit is its place here. */
static const struct {
	char name[3];
	int advice;
} flag_names[] = {
	[NO_RESERVE] = { "nr" },
	[LOCKED] = { "lo" },
	[LOCKED_ON_FAULT] = { "lf" },
	[FIRST_ADVICE] = { "hg", MADV_HUGEPAGE },
	{ "nh", MADV_NOHUGEPAGE },
	{ "dd", MADV_DONTDUMP },
	{ "dc", MADV_DONTFORK },
	{ "sr", MADV_SEQUENTIAL },
	{ "rr", MADV_RANDOM },
	/* These follow from how it is mapped. */
	{ "rd" },
	{ "wr" },
	{ "ex" },
	{ "sh" },
	{ "mr" },
	{ "mw" },
	{ "me" },
	{ "ms" },
	{ "ac" },
	{ "sd" },
};

static bool has(const struct attributes *attributes, unsigned flag)
{
	return attributes->flags >> flag & 1;
}

bool attributes_parse(const char *words, uint32_t *flags)
{
	for (*flags = 0; words[0] == ' ' && words[1]; words += 3) {
		unsigned flag = 0;

		while (flag < ARRAY_SIZE(flag_names) &&
		       !procfs_after(words + 1, flag_names[flag].name))
			flag++;
		if (flag == ARRAY_SIZE(flag_names))
			return false;
		*flags |= 1U << flag;
	}
	return true;
}

static bool read_flags(uint64_t address, uint32_t *flags)
{
	struct procfs_file smaps;
	struct vma vma;
	const char *line, *rest = NULL;
	uint64_t key = 0;

	if (procfs_open(&smaps, AT_FDCWD, "/proc/thread-self/smaps"))
		return false;
	smaps.step = address == PROBE_ADDRESS ? SMAPS_STEP : smaps.step;
	while ((line = procfs_line(&smaps)) && !(vma_parse(line, &vma) && vma.end > address))
		continue;
	while (!rest && (line = procfs_line(&smaps))) {
		if ((rest = procfs_after(line, "ProtectionKey:")))
			procfs_number(&rest, 10, &key);
		rest = procfs_after(line, "VmFlags:");
	}
	procfs_close(&smaps);
	return rest && attributes_parse(rest, flags) && !key;
}

bool attributes_read(uint64_t page, bool shared, struct attributes *attributes)
{
	uint64_t size = os_page_size();
	long probe = sys_call(SYS_mmap, PROBE_ADDRESS, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);
	/* With a length of 0, mremap makes a second mapping. */
	bool is_there =
		probe == PROBE_ADDRESS && sys_call(SYS_mremap, page, shared ? 0 : size, size,
						   MREMAP_MAYMOVE | MREMAP_FIXED, probe) == probe;
	bool is_known = read_flags(is_there ? PROBE_ADDRESS : page, &attributes->flags);

	if (is_there && !shared)
		mapping_move(PROBE_ADDRESS, page, size);
	else if (probe > 0)
		sys_call(SYS_munmap, probe, size);
	attributes->policy = MPOL_DEFAULT;
	sys_call(SYS_get_mempolicy, &attributes->policy, attributes->nodes, NODE_BITS, page,
		 MPOL_F_ADDR);
	return is_known;
}

int attributes_map_flags(const struct attributes *attributes)
{
	return has(attributes, NO_RESERVE) ? MAP_NORESERVE : 0;
}

void attributes_apply(const struct attributes *attributes, struct range range)
{
	for (unsigned flag = FIRST_ADVICE; flag_names[flag].advice; flag++)
		if (has(attributes, flag))
			os_advise(range.start, range_length(range), flag_names[flag].advice);
	if (attributes->policy != MPOL_DEFAULT)
		sys_call(SYS_mbind, range.start, range_length(range), attributes->policy,
			 attributes->nodes, NODE_BITS, 0);
}

void attributes_drop_policy(struct range range)
{
	/* Only a change of the mapping's own policy reaches the file. */
	sys_call(SYS_mbind, range.start, range_length(range), MPOL_LOCAL, NULL, 0, 0);
	sys_call(SYS_mbind, range.start, range_length(range), MPOL_DEFAULT, NULL, 0, 0);
}

void attributes_apply_lock(const struct attributes *attributes, struct range range)
{
	if (has(attributes, LOCKED))
		sys_call(SYS_mlock2, range.start, range_length(range),
			 has(attributes, LOCKED_ON_FAULT) ? MLOCK_ONFAULT : 0);
	else /* mlockall may have locked it */
		sys_call(SYS_munlock, range.start, range_length(range));
}
