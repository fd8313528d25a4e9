/* Checks that the elder, the manager and the devices get back all that the dead have held. */
#include "stress.h"

#include "holdings.h"

#include <stdio.h>
#include <unistd.h>

/* Tables and free lists grow to their high-water marks, which a short warm-up does not reach. */
#define SLACK_KIB 4096
#define SLACK_MAPPINGS 4
#define SETTLE_US 200000

struct count {
	struct holdings elder, manager;
	long objects;
};

static struct count first;

static struct count take(void)
{
	struct count count = { .elder = holdings_of(board->seats[ELDER].pid) };

	count.objects = holdings_of_fabric(&count.manager);
	return count;
}

void census_take_first(void)
{
	usleep(SETTLE_US);
	first = take();
}

/* A sanitizer keeps freed memory, and has a leak check of its own. */
static bool is_level(struct holdings before, struct holdings after)
{
	return after.descriptors <= before.descriptors &&
	       after.shared_mappings <= before.shared_mappings + SLACK_MAPPINGS &&
	       (after.kib <= before.kib + SLACK_KIB || SANITIZED);
}

static void print(const char *who, struct holdings before, struct holdings after)
{
	printf("%s: %ld to %ld descriptors, %ld to %ld shared mappings, %ld to %ld KiB\n", who,
	       before.descriptors, after.descriptors, before.shared_mappings, after.shared_mappings,
	       before.kib, after.kib);
}

void census_require_level(void)
{
	double due_s = now_s() + PATIENCE_S;
	struct count last;
	bool level;

	do {
		usleep(SETTLE_US);
		last = take();
		level = last.objects <= first.objects && is_level(first.elder, last.elder) &&
			is_level(first.manager, last.manager);
	} while (!level && now_s() < due_s);
	print("the elder", first.elder, last.elder);
	print("the manager", first.manager, last.manager);
	require(level, "something has leaked; the devices went from %ld objects to %ld",
		first.objects, last.objects);
}
