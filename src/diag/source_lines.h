/* Prints a stack by function, file and line where the host has libdw, and else by symbol. */
#pragma once

#include "diag/stack.h"

/* Callers serialise. */
void source_lines_print(const struct stack *stack);
