/* Call stacks of the program's. Each is kept once, and for good. */
#pragma once

#include "util/util.h"

struct stack {
	struct stack *next;
	_Atomic uint32_t reported; /* a bit for each enum check_kind */
	uint32_t depth;
	void *frames[]; /* return addresses, from the call into the library */
};

/* Loads the unwinder now, which a later caller's locks might not allow. */
void stack_start(void);

/* Never NULL, but empty without memory. */
const struct stack *stack_here(void);

/* Whether the call into this library came from one whose file name contains `library`. */
bool stack_is_from(const struct stack *stack, const char *library);

/* In the child of a fork. */
void stack_forget(void);
