/* The instruction that has stored to the UAR page, as a handler of its fault sees it. */
#pragma once

#include "util/util.h"

#include <ucontext.h>

struct store {
	uint64_t value;	 /* its first 8 bytes */
	uint32_t length; /* of the instruction */
};

/* Returns false for one that stores less than 8 bytes, or that does more than store. */
bool store_decode(const ucontext_t *context, struct store *store);
void store_skip(ucontext_t *context, const struct store *store);
uint64_t store_stack_pointer(const ucontext_t *context);

/* Tries to have it call uar_store() from now on. Returns whether it is to be run again. */
bool store_try_patch(const ucontext_t *context);
/* For a fault with no address: whether the thread has met an instruction that was changing. */
bool store_is_being_patched(const ucontext_t *context);
/* In the child of a fork. */
void store_note_fork(void);
