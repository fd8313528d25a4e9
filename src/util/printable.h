/* Text from outside, made safe to print. */
#pragma once

#include <stddef.h>

/* Copies at most `length` bytes, writing control characters and invalid UTF-8 as \xNN. */
void printable(char *to, size_t size, const char *from, size_t length);
