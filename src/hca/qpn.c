#include "hca/qpn.h"

/* The first block has QP0 and QP1, and the last the multicast number. */
#define USABLE_BLOCKS (QPN_BLOCKS - 2)

static uint16_t claim_block(struct session *session, uint32_t own_number)
{
	struct fabric *fabric = session->fabric;

	for (uint32_t tries = 0; tries < USABLE_BLOCKS; tries++) {
		uint32_t block = 1 + fabric->qpn_cursor++ % USABLE_BLOCKS;
		uint64_t owner = 0;

		if (atomic_compare_exchange_strong(&fabric->qpn_blocks[block], &owner,
						   (uint64_t)session->id << 32 | own_number))
			return (uint16_t)block;
	}
	return 0;
}

uint32_t qpn_for_index(struct hca *hca, uint32_t index)
{
	uint16_t *block = &hca->qpn_blocks[index / QPN_BLOCK];

	if (!*block)
		*block = claim_block(&hca->session, index / QPN_BLOCK);
	return *block ? *block * QPN_BLOCK + index % QPN_BLOCK : 0;
}

_Static_assert(QPN_BLOCK == TABLE_BLOCK, "a block of numbers is one of the table's");

bool qpn_inherit_block(struct hca *hca, uint32_t qpn, uint32_t *first)
{
	_Atomic uint64_t *place = &hca->session.fabric->qpn_blocks[qpn / QPN_BLOCK];
	int index = *place ? -1 : table_reserve_block(&hca->qps, ARENA_MAX_QPS);
	uint64_t nobody = 0;

	*first = (uint32_t)index;
	if (index < 0 ||
	    !atomic_compare_exchange_strong(place, &nobody,
					    (uint64_t)hca->session.id << 32 | *first / QPN_BLOCK))
		return false;
	hca->qpn_blocks[*first / QPN_BLOCK] = (uint16_t)(qpn / QPN_BLOCK);
	return true;
}

bool qpn_locate(struct session *session, uint32_t qpn, uint32_t *member_id, uint32_t *index)
{
	uint64_t owner = load_acquire(&session->fabric->qpn_blocks[qpn / QPN_BLOCK % QPN_BLOCKS]);

	*member_id = (uint32_t)(owner >> 32);
	*index = ((uint32_t)owner * QPN_BLOCK + qpn % QPN_BLOCK) % ARENA_MAX_QPS;
	return owner;
}

struct qp *qpn_find_own(struct hca *hca, uint32_t qpn)
{
	uint32_t member_id, index;

	return qpn_locate(&hca->session, qpn, &member_id, &index) && member_id == hca->session.id
		       ? qp_by_index(hca, index)
		       : NULL;
}
