/*
 * The libc functions that take a path. Every argument of each is an integer or a pointer, so one
 * signature forwards them all, whichever of their many twins a program was built to call.
 */
#include "front/export.h"
#include "front/interpose/paths.h"
#include "front/interpose/symbols.h"

#include <alloca.h>
#include <glob.h>
#include <limits.h>

typedef long word;
typedef word (*forwarded)(word, word, word, word, word);

/* Only a path of ours takes room on the stack. */
#define REDIRECT(argument)                                                                        \
	do {                                                                                      \
		if (unlikely(paths_is_ours((const char *)(argument))))                            \
			(argument) =                                                              \
				(word)paths_redirect((const char *)(argument), alloca(PATH_MAX)); \
	} while (0)

#define DEFINE(name)                                                                    \
	EXPORT word hook_##name(word a, word b, word c, word d, word e) __asm__(#name); \
	EARLY word hook_##name(word a, word b, word c, word d, word e)

#define HOOK(name, path)                                      \
	DEFINE(name)                                          \
	{                                                     \
		REDIRECT(path);                               \
		return NEXT(forwarded, #name)(a, b, c, d, e); \
	}

#define HOOK_OPEN(name, path, flags)                                            \
	DEFINE(name)                                                            \
	{                                                                       \
		int fd;                                                         \
		if (unlikely(paths_is_ours((const char *)(path))) &&            \
		    paths_open_device((const char *)(path), (int)(flags), &fd)) \
			return fd;                                              \
		REDIRECT(path);                                                 \
		return NEXT(forwarded, #name)(a, b, c, d, e);                   \
	}

#define HOOK_GLOB(name)                                               \
	DEFINE(name)                                                  \
	{                                                             \
		word pattern = a;                                     \
		REDIRECT(a);                                          \
		int ret = (int)NEXT(forwarded, #name)(a, b, c, d, e); \
		if (!ret && a != pattern)                             \
			restore_matches((glob_t *)d, (int)b);         \
		return ret;                                           \
	}

#define HOOK_RESOLVE(name, result)                                                     \
	DEFINE(name)                                                                   \
	{                                                                              \
		if (unlikely(paths_is_ours((const char *)a)))                          \
			return (word)paths_resolve((const char *)a, (char *)(result)); \
		return NEXT(forwarded, #name)(a, b, c, d, e);                          \
	}

static void restore_matches(glob_t *matches, int flags)
{
	size_t first = flags & GLOB_DOOFFS ? matches->gl_offs : 0;

	for (size_t i = 0; i < matches->gl_pathc; i++)
		paths_restore(matches->gl_pathv[first + i]);
}

HOOK_OPEN(open, a, b)
HOOK_OPEN(open64, a, b)
HOOK_OPEN(__open_2, a, b)
HOOK_OPEN(__open64_2, a, b)
HOOK_OPEN(openat, b, c)
HOOK_OPEN(openat64, b, c)
HOOK_OPEN(__openat_2, b, c)
HOOK_OPEN(__openat64_2, b, c)
HOOK_RESOLVE(realpath, b)
HOOK_RESOLVE(__realpath_chk, b)
HOOK_RESOLVE(canonicalize_file_name, NULL)
HOOK_GLOB(glob)
HOOK_GLOB(glob64)
HOOK(fopen, a)
HOOK(fopen64, a)
HOOK(opendir, a)
HOOK(scandir, a)
HOOK(scandir64, a)
HOOK(stat, a)
HOOK(stat64, a)
HOOK(lstat, a)
HOOK(lstat64, a)
HOOK(fstatat, b)
HOOK(fstatat64, b)
HOOK(statx, b)
HOOK(__xstat, b)
HOOK(__xstat64, b)
HOOK(__lxstat, b)
HOOK(__lxstat64, b)
HOOK(__fxstatat, c)
HOOK(__fxstatat64, c)
HOOK(access, a)
HOOK(eaccess, a)
HOOK(euidaccess, a)
HOOK(faccessat, b)
HOOK(readlink, a)
HOOK(readlinkat, b)
HOOK(__readlink_chk, a)
HOOK(__readlinkat_chk, b)
HOOK(chdir, a)
HOOK(getxattr, a)
HOOK(lgetxattr, a)
HOOK(listxattr, a)
HOOK(llistxattr, a)
