/* Seeded choices and patterns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The program that uses this module says how it fails. */
#define require(holds, ...) ((holds) ? (void)0 : fail(__VA_ARGS__))
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

void random_seed(uint64_t seed);
uint64_t random_word(void);
uint32_t random_below(uint32_t end);
bool one_in(uint32_t count);

/* Bytes that depend on the seed alone. */
void pattern_fill(uint8_t *bytes, size_t length, uint64_t seed);
void pattern_require(const uint8_t *bytes, size_t length, uint64_t seed, const char *what);
uint64_t digest(const uint8_t *bytes, size_t length);
