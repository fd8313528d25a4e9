#include "front/interpose/dlsym.h"

#include "front/export.h"
#include "front/interpose/libc_calls.h"
#include "front/interpose/symbols.h"

#include <dlfcn.h>

typedef void *(*dlsym_function)(void *handle, const char *name);
typedef void *(*dlvsym_function)(void *handle, const char *name, const char *version);

EARLY static dlsym_function real_dlsym(void)
{
	return NEXT(dlsym_function, "dlsym");
}

EARLY static dlvsym_function real_dlvsym(void)
{
	return NEXT(dlvsym_function, "dlvsym");
}

/* Searches by the other two handles find the preloaded library without help. */
EARLY static bool asks_for_our_verb(void *handle, const char *name)
{
	if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || !name)
		return false;

	const char *start = name + (name[0] == '_');

	return start[0] == 'i' && start[1] == 'b' && start[2] == 'v' && symbols_own(name);
}

static void *verb_dlsym(void *handle, const char *name)
{
	return real_dlsym()(handle, name) ? symbols_own(name) : NULL;
}

/* An older version of a verb has other structures, and is left alone. */
static void *verb_dlvsym(void *handle, const char *name, const char *version)
{
	void *current = real_dlsym()(handle, name);
	void *found = real_dlvsym()(handle, name, version);

	return found && found == current ? symbols_own(name) : found;
}

EARLY void *dlsym_choose(void *handle, const char *name)
{
	/* The caller may be about to patch ours, in the belief that free() calls it. */
	if (handle == RTLD_DEFAULT && name && symbols_are_same(name, "munmap"))
		libc_calls_follow();
	return (void *)(asks_for_our_verb(handle, name) ? verb_dlsym : real_dlsym());
}

EARLY void *dlvsym_choose(void *handle, const char *name)
{
	return (void *)(asks_for_our_verb(handle, name) ? verb_dlvsym : real_dlvsym());
}
