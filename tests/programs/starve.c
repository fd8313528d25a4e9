/*
 * starve SHORTAGE MANAGER_PID: sweeps a shortage from the harshest to none, with a partner running.
 *
 * At each level a new process makes a round of calls, which may fail. The shortage then ends, and
 * the next rounds must work. After them the process and the manager must hold no more than they do
 * after a run without any shortage. Prints the number of levels, and of those at which a round
 * failed.
 */
#include "caller.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE_S 30
#define SPACE_STEP_BYTES (8 << 20)
#define CALM_LEVELS 3
#define SETTLING_ROUNDS 5
#define SPARE_BLOCKS 1 /* that the progress thread gets when it first takes a lock */
#define MOVED_PAGES_OFFSET (1ULL << 56)

/* ---- The library's allocations ---- */

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *libc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void libc_free(void *block) __asm__("__libc_free");

#define VISIBLE __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

static uintptr_t library_start, library_end;
static _Atomic long calls, first_refused, last_refused;
static _Atomic(void *) blocks[4096];	      /* that the library has */
static _Thread_local volatile long own_calls; /* of this thread, frees included */

static bool is_library(const void *caller)
{
	return (uintptr_t)caller - library_start < library_end - library_start;
}

static bool refuses(const void *caller)
{
	long call = is_library(caller) ? ++calls : 0;

	own_calls++;
	if (!call || call < first_refused || call > last_refused)
		return false;
	errno = ENOMEM;
	return true;
}

static void replace_block(void *old, void *new)
{
	for (size_t i = 0; old != new &&i < sizeof(blocks) / sizeof(*blocks); i++)
		if (blocks[i] == old &&
		    atomic_compare_exchange_strong(&blocks[i], &(void *){ old }, new))
			return;
}

static void *noted(const void *caller, void *block)
{
	if (is_library(caller))
		replace_block(NULL, block);
	return block;
}

static void *resize(const void *caller, void *block, size_t size)
{
	if (refuses(caller))
		return NULL;
	replace_block(block, NULL);
	return noted(caller, libc_realloc(block, size));
}

VISIBLE void *malloc(size_t size)
{
	return refuses(CALLER) ? NULL : noted(CALLER, libc_malloc(size));
}

VISIBLE void *calloc(size_t count, size_t size)
{
	return refuses(CALLER) ? NULL : noted(CALLER, libc_calloc(count, size));
}

VISIBLE void *aligned_alloc(size_t alignment, size_t size)
{
	return refuses(CALLER) ? NULL : noted(CALLER, libc_memalign(alignment, size));
}

VISIBLE void *realloc(void *block, size_t size)
{
	return resize(CALLER, block, size);
}

VISIBLE void *reallocarray(void *block, size_t count, size_t size)
{
	return resize(CALLER, block, count * size);
}

VISIBLE void free(void *block)
{
	own_calls++;
	replace_block(block, NULL);
	libc_free(block);
}

VISIBLE void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return refuses(CALLER)
		       ? MAP_FAILED
		       : (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

/* ---- What a process holds ---- */

enum { BLOCKS, DESCRIPTORS, MAPPINGS, MANAGERS_DESCRIPTORS, HOLDINGS };

static const char *const holding_names[] = { "blocks", "descriptors", "shared mappings",
					     "descriptors in the manager" };
static pid_t manager;

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

	FILE *file = fopen(path, "r");

	insist(file, path);
	return file;
}

/*
 * Also gives the range of the last. It leaves out the library's views of a peer's registered pages,
 * which are kept until their places are needed.
 */
static long count_mappings(const char *rights, const char *name, uintptr_t *start, uintptr_t *end)
{
	FILE *maps = open_proc(getpid(), "maps");
	char line[4096], *dash;
	long count = 0;

	while (fgets(line, sizeof(line), maps)) {
		const char *found = strstr(line, rights);

		if (!found || !strstr(line, name) ||
		    strtoull(found + strlen(rights), NULL, 16) >= MOVED_PAGES_OFFSET)
			continue;
		*start = strtoul(line, &dash, 16);
		*end = strtoul(dash + 1, NULL, 16);
		count++;
	}
	fclose(maps);
	return count;
}

static long count_descriptors(pid_t pid)
{
	char path[64];
	long count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *entries = opendir(path);

	insist(entries, path);
	for (const struct dirent *entry; (entry = readdir(entries));)
		count += entry->d_name[0] != '.';
	closedir(entries);
	return count;
}

static rlim_t address_space(pid_t pid)
{
	FILE *statm = open_proc(pid, "statm");
	char line[128] = "";

	insist(fgets(line, sizeof(line), statm), "statm");
	fclose(statm);
	return strtoul(line, NULL, 10) * (rlim_t)getpagesize();
}

/* A sanitizer's allocator can stay locked in the child, by a thread that is not there. */
static pid_t fork_without_allocating(void)
{
	long before = own_calls;
	pid_t child = fork();

	if (own_calls != before)
		errx(EXIT_FAILURE, "fork called the allocator %ld times", own_calls - before);
	return child;
}

/* The library keeps rings to CQs that have gone, until there are many or a member leaves. */
static void have_a_member_leave(void)
{
	pid_t child = fork_without_allocating();

	if (!child)
		_exit(!rdma_create_event_channel());
	waitpid(child, NULL, 0);
	usleep(2000);
}

static void take_stock(long *held)
{
	uintptr_t unused;

	held[BLOCKS] = 0;
	for (size_t i = 0; i < sizeof(blocks) / sizeof(*blocks); i++)
		held[BLOCKS] += blocks[i] != NULL;
	held[DESCRIPTORS] = count_descriptors(getpid());
	held[MAPPINGS] = count_mappings("rw-s", "softhca", &unused, &unused);
	held[MANAGERS_DESCRIPTORS] = count_descriptors(manager);
}

/* Some of it is let go by other threads and processes, a little later. */
static void await_no_more_than(const long *usual)
{
	time_t end_s = time(NULL) + PATIENCE_S / 2;
	long held[HOLDINGS];

	for (int kind = 0; kind < HOLDINGS;) {
		take_stock(held);
		if (held[kind] <= usual[kind])
			kind++;
		else if (time(NULL) < end_s)
			have_a_member_leave();
		else
			errx(EXIT_FAILURE, "it holds %ld %s, not %ld, after a failure of %s",
			     held[kind], holding_names[kind], usual[kind],
			     failed_step ?: "nothing");
	}
}

/* ---- The sweep ---- */

static struct shortage {
	const char *name;
	int resource; /* or -1 for the library's allocations */
	bool is_managers, lasts;
} const shortages[] = {
	{ "one-allocation", -1 },
	{ "allocations", -1, .lasts = true },
	{ "descriptors", RLIMIT_NOFILE },
	{ "address-space", RLIMIT_AS },
	{ "manager-descriptors", RLIMIT_NOFILE, true },
	{ "manager-address-space", RLIMIT_AS, true },
}, *shortage;

static struct findings {
	long usual[HOLDINGS], calls, managers_least;
	bool has_failed;
} * findings;

static bool round_in_shortage(long level)
{
	pid_t pid = shortage->is_managers ? manager : getpid();
	struct rlimit plenty, limit;
	bool is_good;

	if (shortage->resource < 0) {
		calls = 0;
		first_refused = level + 1;
		last_refused = shortage->lasts ? INT32_MAX : level + 1;
		is_good = caller_round();
		last_refused = 0;
		return is_good;
	}
	insist(!prlimit(pid, (unsigned)shortage->resource, NULL, &plenty), "prlimit");
	limit = plenty;
	limit.rlim_cur =
		shortage->resource == RLIMIT_AS ? (rlim_t)level * SPACE_STEP_BYTES : (rlim_t)level;
	if (shortage->is_managers)
		limit.rlim_cur += (rlim_t)findings->managers_least;
	else if (shortage->resource == RLIMIT_AS)
		limit.rlim_cur += address_space(pid);
	insist(!prlimit(pid, (unsigned)shortage->resource, &limit, NULL), "prlimit");
	is_good = caller_round();
	insist(!prlimit(pid, (unsigned)shortage->resource, &plenty, NULL), "prlimit");
	return is_good;
}

/* A block that is lost at one level only is lost often enough here to show. */
static void sweep_in_one_process(void)
{
	calls = 0;
	insist(caller_round(), "a round");
	for (long level = 0, end = calls * (SPARE_BLOCKS + 1), each = calls; level < end; level++) {
		alarm(PATIENCE_S);
		round_in_shortage(level % each);
	}
	insist(caller_round(), "a round after the shortages");
	await_no_more_than(findings->usual);
}

/* Level -1 is without a shortage. */
static void try_level(long level)
{
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(PATIENCE_S);
		findings->has_failed = !(level < 0 ? caller_round() : round_in_shortage(level));
		if (level < 0)
			findings->calls = calls;
		insist(caller_round(), "a round after the shortage");
		if (level >= 0) {
			await_no_more_than(findings->usual);
		} else {
			for (int i = 0; i < SETTLING_ROUNDS; i++)
				have_a_member_leave();
			take_stock(findings->usual);
			findings->usual[BLOCKS] += SPARE_BLOCKS;
			if (shortage->resource < 0)
				sweep_in_one_process();
		}
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) != child || status)
		errx(EXIT_FAILURE, "%s at level %ld: status %#x", shortage->name, level,
		     child < 0 ? 0 : status);
}

int main(int argc, char **argv)
{
	long level = 0, failures = 0;

	for (size_t i = 0; argc == 3 && i < sizeof(shortages) / sizeof(*shortages); i++)
		if (!strcmp(argv[1], shortages[i].name))
			shortage = &shortages[i];
	if (!shortage)
		errx(2, "usage: starve SHORTAGE MANAGER_PID");
	manager = (pid_t)strtol(argv[2], NULL, 10);
	findings = mmap(NULL, sizeof(*findings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	insist(count_mappings("r-xp", "libsofthca", &library_start, &library_end) == 1,
	       "finding the library");
	/* Later, the manager may still hold what it had for the previous level's process. */
	findings->managers_least = shortage->resource == RLIMIT_AS ? (long)address_space(manager)
								   : count_descriptors(manager);
	try_level(-1);
	for (long calm = 0;
	     calm < CALM_LEVELS || (shortage->resource < 0 && level < findings->calls); level++) {
		try_level(level);
		failures += findings->has_failed;
		calm = findings->has_failed ? 0 : calm + 1;
	}
	printf("%ld %ld\n", level, failures);
	return 0;
}
