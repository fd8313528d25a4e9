#include "diag/stack.h"

#include "ipc/inquiry.h"
#include "util/lock.h"
#include "util/os.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <unwind.h>

#define MAX_DEPTH 24
#define BUCKETS 4096
#define MAX_SHORTCUTS 16384

#define READS_STACK __attribute__((no_sanitize("address", "thread")))

/* The linker gives these to each object. */
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_end") __attribute__((visibility("hidden")));

/*
 * Where an unwinding has found its return addresses. A function's frame has one size, so a stack
 * that ends at the same address and has them in the same places is the same.
 */
struct shortcut {
	const struct shortcut *next;
	struct stack *stack;
	void *const *base;
	uint32_t count;
	struct {
		void *const *place, *value;
	} returns[MAX_DEPTH];
};

struct unwinding {
	struct shortcut shortcut;
	void *const *callee_frame;
	bool has_all_places;
};

/* Linking with it would keep a program from loading a newer one. */
static struct {
	__typeof__(&_Unwind_Backtrace) backtrace;
	__typeof__(&_Unwind_GetIP) get_ip;
	__typeof__(&_Unwind_GetCFA) get_cfa;
} unwinder;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct stack *buckets[BUCKETS];
static _Atomic(const struct shortcut *) shortcuts[BUCKETS];

static void load_unwinder(void)
{
	void *library = dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return;
	unwinder.get_ip = (__typeof__(unwinder.get_ip))dlsym(library, "_Unwind_GetIP");
	unwinder.get_cfa = (__typeof__(unwinder.get_cfa))dlsym(library, "_Unwind_GetCFA");
	unwinder.backtrace = (__typeof__(unwinder.backtrace))dlsym(library, "_Unwind_Backtrace");
}

void stack_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_unwinder);
}

static struct stack *keep(void *const *frames, uint32_t depth)
{
	static struct stack empty;
	size_t bytes = depth * sizeof(*frames);
	uintptr_t hash = 0;

	for (uint32_t i = 0; i < depth; i++)
		hash = hash * 31 + (uintptr_t)frames[i];

	/* The allocator may come back here. */
	struct stack *fresh = malloc(sizeof(*fresh) + bytes), **bucket = &buckets[hash % BUCKETS];

	pthread_mutex_lock(&mutex);

	struct stack *stack = *bucket;

	while (stack && (stack->depth != depth || memcmp(stack->frames, frames, bytes) != 0))
		stack = stack->next;
	if (!stack && fresh) {
		*fresh = (struct stack){ *bucket, .depth = depth };
		memcpy(fresh->frames, frames, bytes);
		*bucket = stack = fresh;
	}
	pthread_mutex_unlock(&mutex);
	if (stack != fresh)
		free(fresh);
	return stack ? stack : &empty;
}

struct stack *stack_of(void *return_address)
{
	return keep(&return_address, 1);
}

bool stack_is_ours(const void *return_address)
{
	return (const char *)return_address >= library_start &&
	       (const char *)return_address < library_end;
}

/* A call pushes it on x86-64. Elsewhere the callee saves it anywhere in its frame. */
static READS_STACK void *const *find_return(void *const *frame, void *const *frame_end, void *value)
{
	void *const *found = NULL;

#if defined(__x86_64__)
	frame = frame_end - 1;
#endif
	if ((uintptr_t)frame_end - (uintptr_t)frame > 64 * KIB)
		return NULL;
	for (; frame < frame_end; frame++) {
		if (*frame == value && found)
			return NULL;
		found = *frame == value ? frame : found;
	}
	return found;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
	struct unwinding *unwinding = argument;
	struct shortcut *shortcut = &unwinding->shortcut;
	void *value = to_pointer(unwinder.get_ip(context));
	void *const *frame = to_pointer(unwinder.get_cfa(context));

	if (!value || shortcut->count == MAX_DEPTH)
		return _URC_END_OF_STACK;
	/* Those below stack_here() are the unwinding's own. */
	if (shortcut->count || frame > shortcut->base) {
		void *const *place = find_return(unwinding->callee_frame, frame, value);

		unwinding->has_all_places &= place != NULL;
		shortcut->returns[shortcut->count].place = place;
		shortcut->returns[shortcut->count++].value = value;
	}
	unwinding->callee_frame = frame;
	return _URC_NO_REASON;
}

static COLD struct stack *unwind(void *const *base, _Atomic(const struct shortcut *) *bucket)
{
	static _Atomic uint32_t shortcut_count;
	struct unwinding unwinding = { { .base = base }, .has_all_places = true };
	struct shortcut *found = &unwinding.shortcut, *kept;
	void *frames[MAX_DEPTH];
	uint32_t first = 0;

	if (unwinder.backtrace)
		unwinder.backtrace(add_frame, &unwinding);
	for (uint32_t i = 0; i < found->count; i++) {
		frames[i] = found->returns[i].value;
		first = stack_is_ours(frames[i]) ? i + 1 : first;
	}
	found->stack = keep(frames + first, found->count - first);
	if (found->count && unwinding.has_all_places && shortcut_count < MAX_SHORTCUTS &&
	    (kept = malloc(sizeof(*kept)))) {
		shortcut_count++;
		*kept = *found;
		while (!atomic_compare_exchange_weak(bucket, &kept->next, kept))
			continue;
	}
	return found->stack;
}

NOINLINE READS_STACK struct stack *stack_here(void)
{
	void *const *base = __builtin_frame_address(0);
	_Atomic(const struct shortcut *) *bucket = &shortcuts[(uintptr_t)base / 16 % (BUCKETS - 3)];

	for (const struct shortcut *shortcut = load_acquire(bucket); shortcut;
	     shortcut = shortcut->next) {
		uint32_t same = 0;

		if (shortcut->base != base)
			continue;
		while (same < shortcut->count &&
		       *shortcut->returns[same].place == shortcut->returns[same].value)
			same++;
		if (same == shortcut->count)
			return shortcut->stack;
	}

	/* A jump to it would give up this frame. */
	struct stack *volatile stack = unwind(base, bucket);

	return stack;
}

struct location {
	uintptr_t address, offset;
	const char *file; /* empty for the program's own, and NULL if there is none */
};

static int locate_in(struct dl_phdr_info *object, UNUSED size_t size, void *argument)
{
	struct location *location = argument;

	location->offset = location->address - object->dlpi_addr;
	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    location->offset - segment->p_vaddr < segment->p_memsz)
			location->file = object->dlpi_name;
	return location->file != NULL;
}

/* dladdr() would wait for a library's constructors, which may call verbs. */
static struct location locate(const void *return_address)
{
	struct location location = { (uintptr_t)return_address - 1 };

	dl_iterate_phdr(locate_in, &location);
	return location;
}

static bool is_in(const void *frame, const char *library)
{
	return strstr(locate(frame).file ?: "", library);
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

void stack_write(const struct stack *stack, struct stack_text *text)
{
	char program[PATH_MAX] = "";
	size_t used = 0;

	sys_call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof(program) - 1);
	memset(text, 0, sizeof(*text));
	for (uint32_t i = 0; i < stack->depth && used < sizeof(text->text); i++) {
		struct location location = locate(stack->frames[i]);
		const char *file = !location.file ? "?" : *location.file ? location.file : program;

		if (!strstr(file, "/libsofthca"))
			used += 1 +
				(size_t)snprintf(text->text + used, sizeof(text->text) - used,
						 "%" PRIxPTR " %s",
						 location.file ? location.offset : location.address,
						 file);
	}
}

uint32_t stack_lend(struct stack *stack, struct arena *arena, uint32_t member_id)
{
	uint64_t lent = stack->lent;
	struct stack_text text;

	if (lent >> 32 == member_id)
		return (uint32_t)lent;

	uint32_t place = arena->header->watched.next_stack++ % PEER_STACKS;

	stack_write(stack, &text);
	inquiry_write(arena, INQUIRY_STACKS, place, &text, sizeof(text));
	stack->lent = (uint64_t)member_id << 32 | (place + 1);
	return place + 1;
}

void stack_borrow(const struct arena *arena, uint32_t place, struct stack_text *text)
{
	inquiry_read(arena, INQUIRY_STACKS, (place - 1) % PEER_STACKS, text, sizeof(*text));
	text->text[sizeof(text->text) - 1] = '\0';
}

void stack_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
