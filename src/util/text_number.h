/* Numbers as people write them. */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <strings.h>

/* Decimal, or hexadecimal after 0x. One that is too large gives UINT64_MAX. */
static inline bool text_number(const char *text, uint64_t *value)
{
	char *end;

	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*text) && !*end;
}
