/* Finds the functions, files and lines of a stack, where the host has libdw. */
#pragma once

#include "abi/journal.h"
#include "diag/stack.h"

/* Gives only each frame's object and offset. */
void source_lines_split(const struct stack_text *text, struct stack_record *record);

/* Loads libdw. The loader may wait for other threads, so the caller has no lock that they need. */
void source_lines_start(void);

/* Gives the rest too, down to main(), with a frame for each inline function. Callers serialise. */
void source_lines_find(const struct stack_text *text, struct stack_record *record);
