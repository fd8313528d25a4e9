#include "diag/stack.h"

#include "util/lock.h"

#include <dlfcn.h>
#include <execinfo.h>

#define MAX_DEPTH 24
#define BUCKETS 4096

/* The linker gives these to each object. */
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_end") __attribute__((visibility("hidden")));

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct stack *buckets[BUCKETS];

void stack_start(void)
{
	void *frame;

	backtrace(&frame, 1);
}

static const struct stack *keep(void *const *frames, uint32_t depth)
{
	static struct stack empty;
	size_t bytes = depth * sizeof(*frames);
	uintptr_t hash = 0;

	for (uint32_t i = 0; i < depth; i++)
		hash = hash * 31 + (uintptr_t)frames[i];
	scoped_mutex(&mutex);

	struct stack **bucket = &buckets[hash % BUCKETS], *stack = *bucket;

	while (stack && (stack->depth != depth || memcmp(stack->frames, frames, bytes) != 0))
		stack = stack->next;
	if (!stack && (stack = malloc(sizeof(*stack) + bytes))) {
		*stack = (struct stack){ *bucket, 0, depth };
		memcpy(stack->frames, frames, bytes);
		*bucket = stack;
	}
	return stack ? stack : &empty;
}

const struct stack *stack_here(void)
{
	void *frames[MAX_DEPTH];
	int depth = backtrace(frames, MAX_DEPTH), first = depth;

	while (first && ((char *)frames[first - 1] < library_start ||
			 (char *)frames[first - 1] >= library_end))
		first--;
	return keep(frames + first, (uint32_t)(depth - first));
}

static bool is_in(const void *frame, const char *library)
{
	Dl_info found;

	return dladdr(frame, &found) && strstr(found.dli_fname, library);
}

/* In the mlx5 model, a verb comes through the stock libraries. */
bool stack_is_from(const struct stack *stack, const char *library)
{
	uint32_t caller = 0;

	while (caller < stack->depth && (is_in(stack->frames[caller], "/libibverbs") ||
					 is_in(stack->frames[caller], "/libmlx5")))
		caller++;
	return caller < stack->depth && is_in(stack->frames[caller], library);
}

void stack_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
