#include "diag/address_sanitizer.h"

#include "ipc/explain.h"

/* Its shadow bytes. */
#define HEAP_REDZONE 0xfa
#define FREED 0xfd
#define FIRST_POISON 0x80

#define IF_THERE(name) __asm__(name) __attribute__((weak, visibility("default")))

void *asan_region_is_poisoned(void *start, size_t size) IF_THERE("__asan_region_is_poisoned");
void asan_get_shadow_mapping(size_t *scale, size_t *offset) IF_THERE("__asan_get_shadow_mapping");
void asan_report_error(void *pc, void *bp, void *sp, void *address, int is_write, size_t size,
		       uint32_t experiment) IF_THERE("__asan_report_error");
const char *asan_locate_address(void *address, char *name, size_t name_size, void **start,
				size_t *size) IF_THERE("__asan_locate_address");
int sanitizer_install_hooks(void (*after_malloc)(const volatile void *, size_t),
			    void (*before_free)(const volatile void *))
	IF_THERE("__sanitizer_install_malloc_and_free_hooks");
int sanitizer_get_ownership(const volatile void *block) IF_THERE("__sanitizer_get_ownership");
size_t sanitizer_get_size(const volatile void *block) IF_THERE("__sanitizer_get_allocated_size");

static void (*tell_of_free)(const void *block, size_t size);

static void ignore_malloc(UNUSED const volatile void *block, UNUSED size_t size)
{
}

static void follow_free(const volatile void *block)
{
	if (sanitizer_get_ownership(block))
		tell_of_free((const void *)block, sanitizer_get_size(block));
}

bool address_sanitizer_start(void (*before_free)(const void *block, size_t size))
{
	tell_of_free = before_free;
	return asan_region_is_poisoned && sanitizer_install_hooks(ignore_malloc, follow_free);
}

bool address_sanitizer_doubts(struct range region)
{
	return debug_settings.has_asan &&
	       asan_region_is_poisoned(to_pointer(region.start), range_length(region));
}

/* The last bytes of a block take their kind from what follows. */
__attribute__((no_sanitize("address"))) static bool is_of_heap(const void *poisoned)
{
	size_t scale, offset;

	asan_get_shadow_mapping(&scale, &offset);

	const uint8_t *shadow = to_pointer(((uintptr_t)poisoned >> scale) + offset);

	shadow += *shadow < FIRST_POISON;
	return *shadow == HEAP_REDZONE || *shadow == FREED;
}

static struct range block_at(uint64_t address)
{
	void *start = NULL;
	size_t size = 0;

	return strcmp(asan_locate_address(to_pointer(address), NULL, 0, &start, &size), "heap")
		       ? (struct range){ 0 }
		       : (struct range){ (uintptr_t)start, (uintptr_t)start + size };
}

/* A stack, or memory that the program poisons itself, may have changed since a peer's access. */
NOINLINE struct range address_sanitizer_judge(const struct access *access, bool is_now)
{
	void *bad = debug_settings.has_asan
			    ? asan_region_is_poisoned(to_pointer(access->address), access->length)
			    : NULL;

	if (!bad || (!is_now && !is_of_heap(bad)))
		return debug_settings.has_asan && !bad && !is_now ? block_at(access->address)
								  : (struct range){ 0 };
	if (!is_now && debug_settings.explains)
		print_line("softhca: the access that follows is by a request of process %d (%.16s)",
			   access->by.pid, access->by.name);
	asan_report_error(__builtin_return_address(0), __builtin_frame_address(0), &bad, bad,
			  access->writes, access->length, 0);
	return (struct range){ 0 };
}
