/*
 * Replaces one x86-64 instruction, in a running program, with a jump to code of ours. The jump has
 * five bytes, and the instruction may have only three. So its last bytes are those of the next
 * instruction, left as they are, and our code is put wherever they make it lead.
 *
 * It is for a signal handler, and makes no call into libc.
 */
#pragma once

#include "util/util.h"

#define TRAMPOLINE_BYTES 64

/* The rest needs this lock. */
void jump_lock(void);
void jump_unlock(void);

/* Fills TRAMPOLINE_BYTES at `to`, for the instruction of `length` bytes at `code`. */
typedef void jump_writer(uint8_t *to, const uint8_t *code, uint32_t length);

/* Returns false if it cannot, and is then quick to say so again. */
bool jump_insert(const uint8_t *code, uint32_t length, jump_writer *write);
bool jump_is_at(const uint8_t *code);
