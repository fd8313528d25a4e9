#include "proto/checksum.h"
#include "proto/crc.h"
#include "unit.h"

#include <endian.h>

#include <string.h>

#define MAX_BYTES 1400
#define BLOCKS 4

static uint32_t bit_by_bit(uint32_t polynomial, uint32_t crc, const uint8_t *data, size_t length)
{
	crc = ~crc;
	for (size_t bit = 0; bit < 8 * length; bit++)
		crc = crc >> 1 ^ ((crc ^ (uint32_t)data[bit / 8] >> bit % 8) & 1 ? polynomial : 0);
	return ~crc;
}

static uint16_t t10_bit_by_bit(uint32_t crc, const uint8_t *data, size_t length)
{
	for (size_t bit = 0; bit < 8 * length; bit++)
		crc = crc << 1 ^
		      ((crc >> 15 ^ (uint32_t)data[bit / 8] >> (7 - bit % 8)) & 1 ? 0x8bb7 : 0);
	return (uint16_t)crc;
}

static uint32_t fill(uint8_t *data, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		data[i] = (uint8_t)((seed = seed * 1103515245 + 12345) >> 16);
	return seed;
}

static void check_every_length(void)
{
	uint8_t data[MAX_BYTES + 64];
	uint32_t seed = 1;

	assert_int_equal(crc32_ieee(0, "123456789", 9), 0xcbf43926);
	assert_int_equal(crc32_castagnoli(0, "123456789", 9), 0xe3069283);
	/* The catalogue's check value for CRC-16/T10-DIF, SBC's 32 bytes of ones, and RFC 1071's
	 * example. */
	assert_int_equal(crc16_t10(0, "123456789", 9), 0xd0db);
	assert_int_equal(crc16_t10(0, memset(data, 0xff, 32), 32), 0xa293);
	assert_int_equal(checksum_of(0, "\x00\x01\xf2\x03\xf4\xf5\xf6\xf7", 8),
			 htobe16((uint16_t)~0xddf2));
	seed = fill(data, sizeof(data), seed);
	for (size_t length = 0; length <= MAX_BYTES; length++, seed *= 69069) {
		const uint8_t *start = data + length % 61;

		assert_int_equal(crc32_ieee(seed, start, length),
				 bit_by_bit(0xedb88320, seed, start, length));
		assert_int_equal(crc32_castagnoli(seed, start, length),
				 bit_by_bit(0x82f63b78, seed, start, length));
		assert_int_equal(crc16_t10((uint16_t)seed, start, length),
				 t10_bit_by_bit(seed, start, length));
	}
}

static void check_rows_of_blocks(void)
{
	static const uint32_t lengths[] = { 0, 8, 128, 511, 512, 520, 1024, 1536, 4096 };
	static uint8_t data[BLOCKS * (4096 + 8) + 64];
	uint32_t seed = 1;

	for (size_t round = 0; round < 100; round++) {
		uint32_t length = lengths[round % ARRAY_SIZE(lengths)];
		struct crc_blocks blocks = { data + round % 61, length,
					     length + (round % 2 ? 8 : 0),
					     (uint32_t)round % (BLOCKS + 1) };
		uint16_t crcs[BLOCKS + 1] = { 0 };

		seed = fill(data, sizeof(data), seed);
		crc16_t10_each((uint16_t)seed, &blocks, crcs);
		for (size_t i = 0; i < blocks.count; i++)
			assert_int_equal(
				crcs[i],
				t10_bit_by_bit(seed, blocks.data + i * blocks.stride, length));
		assert_int_equal(crcs[blocks.count], 0);
	}
}

TEST(the_tables_and_the_fast_ways_give_the_defined_values)
{
	check_every_length();
	check_rows_of_blocks();
	assert_true(crc_accelerate());
	check_every_length();
	check_rows_of_blocks();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_tables_and_the_fast_ways_give_the_defined_values),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
