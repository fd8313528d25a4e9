#include "wire/crc.h"

#include "wire/bytes.h"

#include <dlfcn.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif
#include <pthread.h>

/* The polynomials, with x^0 in the top bit. */
#define IEEE 0xedb88320U
#define CASTAGNOLI 0x82f63b78U
#define T10 0x8bb7U /* with x^0 in the bottom bit */
#define ONE 0x80000000U

#define SLICES 8

struct slices {
	uint32_t of[SLICES][256];
};

static pthread_once_t tables_once = PTHREAD_ONCE_INIT, library_once = PTHREAD_ONCE_INIT;
static struct slices ieee, castagnoli;
static uint16_t t10[256];

static uint32_t (*_Atomic isal_ieee)(uint32_t crc, const void *data, uint64_t length);
static unsigned (*_Atomic isal_castagnoli)(const void *data, int length, unsigned state);

static uint16_t (*_Atomic isal_t10)(uint16_t crc, const void *data, uint64_t length);

static uint32_t times_x(uint32_t value, uint32_t polynomial)
{
	return value >> 1 ^ (value & 1 ? polynomial : 0);
}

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
		uint32_t value = byte << 8;

		for (unsigned bit = 0; bit < 8; bit++)
			value = value << 1 ^ (value & 0x8000 ? T10 : 0);
		t10[byte] = (uint16_t)value;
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

#ifdef __x86_64__
/*
 * ISA-L multiplies 16 bytes at a time unless the CPU has AVX-512. Those that can do 32 without it
 * (AMD's Zen 3, Intel's desktop parts) first fold a long message onto one block with the same CRC.
 */
#define FOLD_LANES 4
#define FOLD_BYTES (FOLD_LANES * sizeof(__m256i))

static uint32_t (*finish_folded)(uint32_t crc, const void *data, uint64_t length);
static long long fold_factors[2];

__attribute__((target("avx2,vpclmulqdq"))) static uint32_t fold(uint32_t crc, const void *data,
								uint64_t length)
{
	if (length < 4 * FOLD_BYTES)
		return finish_folded(crc, data, length);

	const __m256i_u *at = data, *end = at + length / FOLD_BYTES * FOLD_LANES;
	__m256i by = _mm256_set_epi64x(fold_factors[1], fold_factors[0], fold_factors[1],
				       fold_factors[0]);
	__m256i lanes[FOLD_LANES] = { at[0] ^ _mm256_set_epi64x(0, 0, 0, ~crc), at[1], at[2],
				      at[3] };

	while ((at += FOLD_LANES) < end)
#pragma GCC unroll 4
		for (unsigned i = 0; i < FOLD_LANES; i++)
			lanes[i] = _mm256_clmulepi64_epi128(lanes[i], by, 0x00) ^
				   _mm256_clmulepi64_epi128(lanes[i], by, 0x11) ^ at[i];
	crc = finish_folded(UINT32_MAX, (__m256i[]){ lanes[0], lanes[1], lanes[2], lanes[3] },
			    FOLD_BYTES);
	return length % FOLD_BYTES ? finish_folded(crc, end, length % FOLD_BYTES) : crc;
}

static long long fold_factor(size_t exponent)
{
	uint32_t power = ONE;

	while (exponent--)
		power = times_x(power, IEEE);
	return (long long)power << 1;
}

static void fold_if_faster(void)
{
	__builtin_cpu_init();
	if (!isal_ieee || !__builtin_cpu_supports("vpclmulqdq") ||
	    !__builtin_cpu_supports("avx2") || __builtin_cpu_supports("avx512f"))
		return;
	fold_factors[0] = fold_factor(8 * FOLD_BYTES + 32);
	fold_factors[1] = fold_factor(8 * FOLD_BYTES - 32);
	finish_folded = isal_ieee;
	isal_ieee = fold;
}
#else
static void fold_if_faster(void)
{
}
#endif

static void load_library(void)
{
	void *library = dlopen("libisal.so.2", RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		dlerror(); /* the program must not find our error */
		return;
	}
	isal_ieee =
		(uint32_t(*)(uint32_t, const void *, uint64_t))dlsym(library, "crc32_gzip_refl");
	isal_castagnoli = (unsigned (*)(const void *, int, unsigned))dlsym(library, "crc32_iscsi");
	isal_t10 = (uint16_t(*)(uint16_t, const void *, uint64_t))dlsym(library, "crc16_t10dif");
	fold_if_faster();
}

bool crc_accelerate(void)
{
	pthread_once(&library_once, load_library);
	return isal_ieee && isal_castagnoli;
}

uint32_t crc32_ieee(uint32_t crc, const void *data, size_t length)
{
	return likely(isal_ieee) ? isal_ieee(crc, data, length)
				 : by_table(&ieee, crc, data, length);
}

uint32_t crc32_castagnoli(uint32_t crc, const void *data, size_t length)
{
	return likely(isal_castagnoli) ? ~isal_castagnoli(data, (int)length, ~crc)
				       : by_table(&castagnoli, crc, data, length);
}

uint16_t crc16_t10(uint16_t crc, const void *data, size_t length)
{
	if (likely(isal_t10))
		return isal_t10(crc, data, length);
	pthread_once(&tables_once, fill_tables);
	for (const uint8_t *at = data; length--; at++)
		crc = (uint16_t)(crc << 8 ^ t10[crc >> 8 ^ *at]);
	return crc;
}

uint16_t checksum_ip(uint16_t seed, const void *data, size_t length)
{
	uint64_t sum = htobe16(seed);

	/* The sum is the same in either byte order (RFC 1071). */
	for (const uint8_t *at = data; length; length -= sizeof(uint32_t), at += sizeof(uint32_t)) {
		uint32_t word;

		memcpy(&word, at, sizeof(word));
		sum += word;
	}
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return be16toh((uint16_t)~sum);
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
