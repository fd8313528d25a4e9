#include "proto/toeplitz.h"

#include "proto/bytes.h"

const uint8_t toeplitz_usual_key[TOEPLITZ_KEY_BYTES] = {
	0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
	0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
	0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
};

void toeplitz_init(struct toeplitz *toeplitz, const uint8_t key[TOEPLITZ_KEY_BYTES])
{
	for (unsigned nibble = 0; nibble < ARRAY_SIZE(toeplitz->of_nibble); nibble++) {
		const uint8_t *at = key + nibble / 2;
		/* The 32 bits of the key that start at the nibble's last bit, and three before. */
		uint64_t window = bytes_take(&at, 5) >> (nibble % 2 ? 1 : 5);

		for (unsigned value = 0; value < 16; value++) {
			uint32_t sum = 0;

			for (unsigned bit = 0; bit < 4; bit++)
				sum ^= value >> bit & 1 ? (uint32_t)(window >> bit) : 0;
			toeplitz->of_nibble[nibble][value] = sum;
		}
	}
}

struct hasher {
	const uint32_t (*next)[16];
	uint32_t sum;
};

static ALWAYS_INLINE void feed(struct hasher *hasher, bool is_chosen, const void *field,
			       size_t length)
{
	for (const uint8_t *at = field; is_chosen && length--; at++, hasher->next += 2)
		hasher->sum ^= hasher->next[0][*at >> 4] ^ hasher->next[1][*at & 15];
}

static NOINLINE const struct frame_fields *sort_ends(const struct frame_fields *fields,
						     struct frame_fields *sorted)
{
	*sorted = *fields;
	if (memcmp(fields->src_ip, fields->dst_ip, sizeof(fields->src_ip)) > 0) {
		memcpy(sorted->src_ip, fields->dst_ip, sizeof(sorted->src_ip));
		memcpy(sorted->dst_ip, fields->src_ip, sizeof(sorted->dst_ip));
	}
	sorted->src_port = (__be16)min_u64(fields->src_port, fields->dst_port);
	sorted->dst_port = (__be16)max_u64(fields->src_port, fields->dst_port);
	return sorted;
}

uint32_t toeplitz_hash(const struct toeplitz *toeplitz, const union frame_key *key, uint32_t chosen)
{
	const struct frame_fields *fields =
		&key->layers[chosen & IBV_RX_HASH_INNER && key->layers[INNER].parts];
	struct hasher hasher = { toeplitz->of_nibble };
	struct frame_fields sorted;

	if (unlikely(chosen & TOEPLITZ_SYMMETRIC))
		fields = sort_ends(fields, &sorted);

	if (fields->parts & HAS_IPV4) {
		feed(&hasher, chosen & IBV_RX_HASH_SRC_IPV4, fields->src_ip, 4);
		feed(&hasher, chosen & IBV_RX_HASH_DST_IPV4, fields->dst_ip, 4);
	} else if (fields->parts & HAS_IPV6) {
		feed(&hasher, chosen & IBV_RX_HASH_SRC_IPV6, fields->src_ip, 16);
		feed(&hasher, chosen & IBV_RX_HASH_DST_IPV6, fields->dst_ip, 16);
	}
	if (fields->parts & HAS_PORTS) {
		bool is_tcp = fields->parts & HAS_TCP;

		feed(&hasher,
		     chosen & (is_tcp ? IBV_RX_HASH_SRC_PORT_TCP : IBV_RX_HASH_SRC_PORT_UDP),
		     &fields->src_port, 2);
		feed(&hasher,
		     chosen & (is_tcp ? IBV_RX_HASH_DST_PORT_TCP : IBV_RX_HASH_DST_PORT_UDP),
		     &fields->dst_port, 2);
	}
	return hasher.sum;
}
