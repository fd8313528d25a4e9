#include "proto/crc_private.h"

#ifdef __x86_64__

#include <endian.h>
#include <immintrin.h>

static struct crc_routines library;

/*
 * ISA-L multiplies 16 bytes at a time unless the CPU has AVX-512. Those that can do 32 without it
 * (AMD's Zen 3, Intel's desktop parts) first fold a long message onto one block with the same CRC.
 */
#define FOLD_LANES 4
#define FOLD_BYTES (FOLD_LANES * sizeof(__m256i))

/* Each pair moves the low and the high half of 16 bytes some way on. */
static long long fold_factors[2], t10_by_all_lanes[2], t10_by_one_lane[2], t10_by_16_bytes[2];
static long long t10_by_8_bytes, t10_inverse; /* x^80 over the polynomial, less its top bit */

#define WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))

WIDE static inline __m256i fold_onto(__m256i lane, const long long factors[2], __m256i next)
{
	__m256i by = _mm256_set_epi64x(factors[1], factors[0], factors[1], factors[0]);

	return _mm256_clmulepi64_epi128(lane, by, 0x00) ^ _mm256_clmulepi64_epi128(lane, by, 0x11) ^
	       next;
}

WIDE static uint32_t fold(uint32_t crc, const void *data, uint64_t length)
{
	if (length < 4 * FOLD_BYTES)
		return library.ieee(crc, data, length);

	const __m256i_u *at = data, *end = at + length / FOLD_BYTES * FOLD_LANES;
	__m256i lanes[FOLD_LANES] = { at[0] ^ _mm256_set_epi64x(0, 0, 0, ~crc), at[1], at[2],
				      at[3] };

	while ((at += FOLD_LANES) < end)
#pragma GCC unroll 4
		for (unsigned i = 0; i < FOLD_LANES; i++)
			lanes[i] = fold_onto(lanes[i], fold_factors, at[i]);
	crc = library.ieee(UINT32_MAX, (__m256i[]){ lanes[0], lanes[1], lanes[2], lanes[3] },
			   FOLD_BYTES);
	return length % FOLD_BYTES ? library.ieee(crc, end, length % FOLD_BYTES) : crc;
}

/* T10's CRC starts with the top bit, so each 16 bytes are turned round. */
WIDE static inline __m256i reversed(__m256i bytes)
{
	const long long low = 0x08090a0b0c0d0e0f, high = 0x0001020304050607;

	return _mm256_shuffle_epi8(bytes, _mm256_set_epi64x(high, low, high, low));
}

/* The CRC of the low 8 bytes, by Barrett's division. */
WIDE static inline uint16_t divide_t10(__m128i rest)
{
	rest ^= _mm_srli_si128(_mm_clmulepi64_si128(rest, _mm_cvtsi64_si128(t10_inverse), 0), 8);
	return (uint16_t)_mm_cvtsi128_si32(_mm_clmulepi64_si128(rest, _mm_cvtsi32_si128(T10), 0));
}

WIDE static inline uint16_t reduce_t10(__m256i lane)
{
	__m128i by = _mm_cvtsi64_si128(t10_by_8_bytes);
	__m128i rest = _mm256_castsi256_si128(
		fold_onto(lane, t10_by_16_bytes, _mm256_permute2x128_si256(lane, lane, 1)));

	rest = _mm_clmulepi64_si128(rest, by, 0x01) ^ _mm_move_epi64(rest);
	return divide_t10(_mm_clmulepi64_si128(rest, by, 0x01) ^ _mm_move_epi64(rest));
}

WIDE static uint16_t fold_t10(uint16_t crc, const void *data, uint64_t length)
{
	if (!length || length % FOLD_BYTES)
		return library.t10(crc, data, length);

	const __m256i_u *at = data, *end = at + length / sizeof(*at);
	__m256i lanes[FOLD_LANES] = { reversed(at[0] ^ _mm256_set_epi64x(0, 0, 0, htobe16(crc))),
				      reversed(at[1]), reversed(at[2]), reversed(at[3]) };

	while ((at += FOLD_LANES) < end)
#pragma GCC unroll 4
		for (unsigned i = 0; i < FOLD_LANES; i++)
			lanes[i] = fold_onto(lanes[i], t10_by_all_lanes, reversed(at[i]));
	lanes[1] = fold_onto(lanes[0], t10_by_one_lane, lanes[1]);
	lanes[2] = fold_onto(lanes[1], t10_by_one_lane, lanes[2]);
	return reduce_t10(fold_onto(lanes[2], t10_by_one_lane, lanes[3]));
}

static uint16_t t10_shift(uint16_t value, size_t bits)
{
	while (bits--)
		value = t10_times_x(value);
	return value;
}

static long long fold_factor(size_t exponent)
{
	uint32_t power = ONE;

	while (exponent--)
		power = times_x(power, IEEE);
	return (long long)power << 1;
}

static void prepare_folding(void)
{
	fold_factors[0] = fold_factor(8 * FOLD_BYTES + 32);
	fold_factors[1] = fold_factor(8 * FOLD_BYTES - 32);
	for (size_t half = 0; half < 2; half++) {
		t10_by_all_lanes[half] = t10_shift(1, 8 * FOLD_BYTES + 64 * half);
		t10_by_one_lane[half] = t10_shift(1, 8 * sizeof(__m256i) + 64 * half);
		t10_by_16_bytes[half] = t10_shift(1, 128 + 64 * half);
	}
	t10_by_8_bytes = t10_shift(1, 64);
}

/*
 * A byte times a constant, modulo T10's polynomial, is two bytes, and each of them is a matrix of
 * 8 by 8 bits times that byte. GFNI applies such matrices faster than the CPU multiplies without
 * carries, with one for each 8 bytes. So every word of a sector is taken straight to the last.
 */
#define SECTOR_ROWS 8
#define SECTOR_BYTES (SECTOR_ROWS * sizeof(__m512i))
#define ROW_WORDS 8

#define AFFINE __attribute__((target("avx512f,avx512bw,gfni,pclmul,vpclmulqdq")))

/* The high and the low bytes of 64 products, or the matrices that give them. */
struct halves {
	__m512i high, low;
};

static struct halves by_row[SECTOR_ROWS], low_by_a_sector, high_by_a_sector;

AFFINE static inline struct halves add_product(struct halves sum, __m512i bytes,
					       const struct halves *by)
{
	return (struct halves){ sum.high ^ _mm512_gf2p8affine_epi64_epi8(bytes, by->high, 0),
				sum.low ^ _mm512_gf2p8affine_epi64_epi8(bytes, by->low, 0) };
}

AFFINE static inline struct halves sum_sector(__m512i first_row, const __m512i_u *sector)
{
	struct halves sum = add_product((struct halves){ 0 }, first_row, &by_row[0]);

#pragma GCC unroll 7
	for (unsigned row = 1; row < SECTOR_ROWS; row++)
		sum = add_product(sum, sector[row], &by_row[row]);
	return sum;
}

AFFINE static inline uint16_t reduce_halves(struct halves sum)
{
	__m512i four =
		_mm512_unpacklo_epi64(sum.high, sum.low) ^ _mm512_unpackhi_epi64(sum.high, sum.low);
	__m256i two = _mm512_castsi512_si256(four) ^ _mm512_extracti64x4_epi64(four, 1);
	__m128i one = _mm256_castsi256_si128(two) ^ _mm256_extracti128_si256(two, 1);
	uint64_t high = be64toh((uint64_t)one[0]), low = be64toh((uint64_t)one[1]);

	/* The matrices include a CRC's x^16, so the lowest 16 bits need no dividing. */
	return divide_t10(_mm_cvtsi64_si128((long long)(high >> 8 ^ low >> 16))) ^
	       (uint16_t)(high << 8 ^ low);
}

AFFINE static bool affine_t10_each(uint16_t seed, const struct crc_blocks *blocks,
				   uint16_t *restrict crcs)
{
	if (!blocks->length || blocks->length % SECTOR_BYTES)
		return false;
	for (size_t i = 0; i < blocks->count; i++) {
		const __m512i_u *at = (const void *)(blocks->data + i * blocks->stride);
		const __m512i_u *end = at + blocks->length / sizeof(*at);
		struct halves sum = sum_sector(at[0] ^ (__m512i){ htobe16(seed) }, at);

		while ((at += SECTOR_ROWS) < end)
			sum = add_product(
				add_product(sum_sector(at[0], at), sum.low, &low_by_a_sector),
				sum.high, &high_by_a_sector);
		crcs[i] = reduce_halves(sum);
	}
	return true;
}

/* A matrix has a byte for each bit of the product, with the top bit's first. */
static void set_matrices(struct halves *by, size_t word, uint16_t factor)
{
	uint64_t high = 0, low = 0;

	for (unsigned in = 0; in < 8; in++, factor = t10_times_x(factor)) {
		for (unsigned out = 0; out < 8; out++) {
			high |= (uint64_t)(factor >> (8 + out) & 1) << (8 * (7 - out) + in);
			low |= (uint64_t)(factor >> out & 1) << (8 * (7 - out) + in);
		}
	}
	by->high[word] = (long long)high;
	by->low[word] = (long long)low;
}

static void prepare_matrices(void)
{
	uint16_t factor = t10_shift(1, 16), sector = t10_shift(1, 8 * SECTOR_BYTES);

	for (size_t word = SECTOR_BYTES / 8; word--; factor = t10_shift(factor, 64))
		set_matrices(&by_row[word / ROW_WORDS], word % ROW_WORDS, factor);
	for (size_t word = 0; word < ROW_WORDS; word++) {
		set_matrices(&low_by_a_sector, word, sector);
		set_matrices(&high_by_a_sector, word, t10_shift(sector, 8));
	}
}

void crc_vector_improve(struct crc_routines *routines)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2"))
		return;
	library = *routines;
	for (size_t exponent = 0; exponent < 80; exponent++)
		t10_inverse =
			(long long)((uint64_t)t10_inverse << 1) | t10_shift(1, exponent) >> 15;
	if (!__builtin_cpu_supports("avx512f")) {
		prepare_folding();
		*routines = (struct crc_routines){ fold, fold_t10 };
	} else if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("gfni")) {
		prepare_matrices();
		routines->t10_each = affine_t10_each;
	}
}

#else

void crc_vector_improve(UNUSED struct crc_routines *routines)
{
}

#endif
