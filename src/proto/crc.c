#include "proto/crc.h"

#include "proto/crc_private.h"

#include <dlfcn.h>
#include <pthread.h>

#define SLICES 8

struct slices {
	uint32_t of[SLICES][256];
};

static pthread_once_t tables_once = PTHREAD_ONCE_INIT, library_once = PTHREAD_ONCE_INIT;
static struct slices ieee, castagnoli;
static uint16_t t10[256];

static ieee_routine *_Atomic fast_ieee;
static unsigned (*_Atomic fast_castagnoli)(const void *data, int length, unsigned state);
static t10_routine *_Atomic fast_t10;
static t10_each_routine *_Atomic fast_t10_each;

static void fill(struct slices *table, uint32_t polynomial)
{
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint32_t value = byte;

		for (unsigned slice = 0; slice < SLICES; slice++) {
			for (unsigned bit = 0; bit < 8; bit++)
				value = times_x(value, polynomial);
			table->of[slice][byte] = value;
		}
	}
}

static void fill_tables(void)
{
	fill(&ieee, IEEE);
	fill(&castagnoli, CASTAGNOLI);
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint16_t value = (uint16_t)(byte << 8);

		for (unsigned bit = 0; bit < 8; bit++)
			value = t10_times_x(value);
		t10[byte] = value;
	}
}

static uint32_t by_table(const struct slices *table, uint32_t crc, const uint8_t *data,
			 size_t length)
{
	uint32_t state = ~crc;

	pthread_once(&tables_once, fill_tables);
	for (; length >= SLICES; length -= SLICES, data += SLICES) {
		uint64_t word;

		memcpy(&word, data, sizeof(word));
		word = le64toh(word) ^ state;
		state = 0;
		for (unsigned i = 0; i < SLICES; i++)
			state ^= table->of[SLICES - 1 - i][word >> 8 * i & 0xff];
	}
	while (length--)
		state = state >> 8 ^ table->of[0][(state ^ *data++) & 0xff];
	return ~state;
}

static void load_library(void)
{
	void *library = dlopen("libisal.so.2", RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		dlerror(); /* the program must not find our error */
		return;
	}

	struct crc_routines routines = { (ieee_routine *)dlsym(library, "crc32_gzip_refl"),
					 (t10_routine *)dlsym(library, "crc16_t10dif") };

	if (routines.ieee && routines.t10)
		crc_vector_improve(&routines);
	fast_ieee = routines.ieee;
	fast_castagnoli = (unsigned (*)(const void *, int, unsigned))dlsym(library, "crc32_iscsi");
	fast_t10 = routines.t10;
	fast_t10_each = routines.t10_each;
}

bool crc_accelerate(void)
{
	pthread_once(&library_once, load_library);
	return fast_ieee && fast_castagnoli;
}

uint32_t crc32_ieee(uint32_t crc, const void *data, size_t length)
{
	return likely(fast_ieee) ? fast_ieee(crc, data, length)
				 : by_table(&ieee, crc, data, length);
}

uint32_t crc32_castagnoli(uint32_t crc, const void *data, size_t length)
{
	return likely(fast_castagnoli) ? ~fast_castagnoli(data, (int)length, ~crc)
				       : by_table(&castagnoli, crc, data, length);
}

uint16_t crc16_t10(uint16_t crc, const void *data, size_t length)
{
	if (likely(fast_t10))
		return fast_t10(crc, data, length);
	pthread_once(&tables_once, fill_tables);
	for (const uint8_t *at = data; length--; at++)
		crc = (uint16_t)(crc << 8 ^ t10[crc >> 8 ^ *at]);
	return crc;
}

void crc16_t10_each(uint16_t seed, const struct crc_blocks *blocks, uint16_t *crcs)
{
	if (fast_t10_each && fast_t10_each(seed, blocks, crcs))
		return;
	for (size_t i = 0; i < blocks->count; i++)
		crcs[i] = crc16_t10(seed, blocks->data + i * blocks->stride, blocks->length);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1, b = times_x(b, IEEE))
		product ^= a & ONE ? b : 0;
	return product;
}

/* x^(-8 * bytes), by squaring. */
static uint32_t backward_factor(uint32_t bytes)
{
	uint32_t factor = ONE, power = IEEE << 1 | 1; /* which times_x() takes to ONE */

	for (uint64_t bits = 8ULL * bytes; bits; bits >>= 1, power = multiply(power, power))
		if (bits & 1)
			factor = multiply(factor, power);
	return factor;
}

uint32_t crc32_trace_back(uint32_t difference, uint32_t distance)
{
	/* Traffic has few packet lengths. An entry is a distance above its factor. */
	static _Atomic uint64_t known[16];
	_Atomic uint64_t *place = &known[distance / 4 % ARRAY_SIZE(known)];
	uint64_t entry = load_relaxed(place);

	if (!entry || entry >> 32 != distance) {
		entry = (uint64_t)distance << 32 | backward_factor(distance);
		store_relaxed(place, entry);
	}
	return multiply(difference, (uint32_t)entry);
}
