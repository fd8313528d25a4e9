/* Call stacks of the program's. Each is kept once, and for good. */
#pragma once

#include "abi/watched.h"
#include "ipc/peer.h"

struct stack {
	struct stack *next;
	_Atomic uint32_t reported; /* a bit for each enum check_kind */
	_Atomic uint64_t lent;	   /* to which member it was last, above its place there */
	uint64_t uses;		   /* for requests; these three are under tracker.c's lock */
	uint32_t probes;
	bool is_spared; /* its receives are not poisoned, or its sends are not late */
	uint32_t depth;
	void *frames[]; /* return addresses, from the call into the library */
};

/* Loads the unwinder now, which a later caller's locks might not allow. */
void stack_start(void);

/* Never NULL, but empty without memory. It takes a few loads for a stack that it has met. */
struct stack *stack_here(void);

/* The stack of one frame. */
struct stack *stack_of(void *return_address);

/* Whether the call into this library came from one whose file name contains `library`. */
bool stack_is_from(const struct stack *stack, const char *library);

bool stack_is_ours(const void *return_address);

/* A stack as any process can read it: a string for each frame, with its offset and then its file.
 */
struct stack_text {
	char text[STACK_TEXT_BYTES];
};

void stack_write(const struct stack *stack, struct stack_text *text);

/* Puts it into a member's arena, and returns what struct access has for it. */
uint32_t stack_lend(struct stack *stack, struct arena *arena, uint32_t member_id);
void stack_borrow(const struct arena *arena, uint32_t place, struct stack_text *text);

/* In the child of a fork. */
void stack_forget(void);
