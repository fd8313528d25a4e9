#include "util/printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The length of the well-formed UTF-8 sequence for a character that is not a control, else 0. */
static size_t character_bytes(const uint8_t *text, size_t left)
{
	static const uint32_t smallest[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	size_t count = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t code = text[0] & (0xffU >> (count + 1));

	if (text[0] < 0x80)
		return text[0] >= 0x20 && text[0] != 0x7f;
	if (text[0] < 0xc0 || text[0] >= 0xf8 || count > left)
		return 0;
	for (size_t i = 1; i < count; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code < smallest[count] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)
		       ? 0
		       : count;
}

void printable(char *to, size_t size, const char *from, size_t length)
{
	const uint8_t *text = (const uint8_t *)from;
	size_t used = 0;

	length = strnlen(from, length);
	for (size_t at = 0; at < length && used + sizeof("\\xNN") <= size;) {
		size_t count = character_bytes(text + at, length - at);

		if (count) {
			memcpy(to + used, text + at, count);
			used += count;
			at += count;
		} else {
			used += (size_t)snprintf(to + used, size - used, "\\x%02x", text[at++]);
		}
	}
	to[used] = '\0';
}
