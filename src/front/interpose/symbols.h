/*
 * Looks up and patches symbols by reading the loaded objects' own tables. dlsym cannot serve, as
 * the library interposes it, and these must work before any sanitizer or allocator is ready.
 */
#pragma once

#include "util/range_set.h"

bool symbols_are_same(const char *a, const char *b);

/* The definition that the name would have without this library, or NULL. */
void *symbols_next(const char *name);

/* libc's own definition, or NULL. */
void *symbols_of_libc(const char *name);

/* This library's own export of that name, or NULL. */
void *symbols_own(const char *name);

/* Where the program's own file is loaded. */
struct range symbols_program_range(void);

struct symbol_patch {
	const char *name;
	void *replacement;
};

/*
 * Redirects the calls of each object that defines `mark`, or for NULL the program's. A library's
 * file may have any name, as in a Python wheel.
 */
void symbols_patch(const char *mark, const struct symbol_patch *patches, size_t count);

/* Whether the object that has the address defines the name. */
bool symbols_is_beside(const void *address, const char *name);

/* How many objects have ever been loaded. */
uint64_t symbols_count_loads(void);

/* Gives the imports of the latest objects this library's exports. Needs the loader's lock. */
void symbols_interpose_on_latest(uint64_t count);

/* symbols_next(), looked up once for each place that uses it. */
#define NEXT(type, name)                               \
	({                                             \
		static _Atomic(void *) cached;         \
		void *found = load_relaxed(&cached);   \
		if (unlikely(!found)) {                \
			found = symbols_next(name);    \
			store_relaxed(&cached, found); \
		}                                      \
		(type) found;                          \
	})
