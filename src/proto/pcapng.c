#include "proto/pcapng.h"

#include "proto/bytes.h"

enum { BLOCK_SECTION = 0x0a0d0d0a, BLOCK_INTERFACE = 1, BLOCK_PACKET = 6 };
enum { OPTION_END, OPTION_NAME = 2, OPTION_APPLICATION = 4, OPTION_RESOLUTION = 9 };

#define BYTE_ORDER_MARK 0x1a2b3c4d
#define NANOSECONDS 9

static uint8_t *put_words(uint8_t *at, uint32_t first, uint32_t second)
{
	return mempcpy(at, (uint32_t[]){ first, second }, 2 * sizeof(first));
}

static uint8_t *put_halves(uint8_t *at, uint16_t first, uint16_t second)
{
	return mempcpy(at, (uint16_t[]){ first, second }, 2 * sizeof(first));
}

static uint8_t *pad(uint8_t *at, size_t length)
{
	return (uint8_t *)memset(at, 0, bytes_padding(length)) + bytes_padding(length);
}

static uint8_t *put_option(uint8_t *at, uint16_t code, const void *value, size_t length)
{
	return pad(mempcpy(put_halves(at, code, (uint16_t)length), value, length), length);
}

/* The body starts 8 bytes into the block, and goes up to `end`. */
static uint8_t *close_block(uint8_t *block, uint32_t type, uint8_t *end)
{
	uint32_t length = (uint32_t)(end - block) + sizeof(length);

	put_words(block, type, length);
	return mempcpy(end, &length, sizeof(length));
}

size_t pcapng_start(uint8_t *to, enum pcapng_link link, const char *name)
{
	static const char application[] = "softhca " SOFTHCA_VERSION;
	uint8_t *at = put_halves(mempcpy(to + 8, &(uint32_t){ BYTE_ORDER_MARK }, 4), 1, 0);

	at = put_words(at, UINT32_MAX, UINT32_MAX); /* the section's length is unknown */
	at = put_option(at, OPTION_APPLICATION, application, strlen(application));

	uint8_t *interface = close_block(to, BLOCK_SECTION, put_halves(at, OPTION_END, 0));

	at = put_halves(put_halves(interface + 8, (uint16_t)link, 0), 0, 0); /* no packet is cut */
	at = put_option(at, OPTION_NAME, name, min_u64(strlen(name), 64));
	at = put_option(at, OPTION_RESOLUTION, &(uint8_t){ NANOSECONDS }, 1);
	return (size_t)(close_block(interface, BLOCK_INTERFACE, put_halves(at, OPTION_END, 0)) -
			to);
}

size_t pcapng_wrap(uint8_t *block, size_t packet_bytes, uint64_t time_ns)
{
	uint8_t *at = put_words(put_halves(block + 8, 0, 0), (uint32_t)(time_ns >> 32),
				(uint32_t)time_ns);

	at = put_words(at, (uint32_t)packet_bytes, (uint32_t)packet_bytes);
	return (size_t)(close_block(block, BLOCK_PACKET, pad(at + packet_bytes, packet_bytes)) -
			block);
}
