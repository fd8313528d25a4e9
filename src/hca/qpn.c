#include "hca/qpn.h"

#include "hca/qp.h"

#include <string.h>

/* The first block has QP0 and QP1, and the last the multicast number. */
#define USABLE_BLOCKS (QPN_BLOCKS - 2)

static uint16_t blocks[ARENA_MAX_QPS / QPN_BLOCK];

static uint16_t claim_block(uint32_t own_number)
{
	struct fabric *fabric = session.fabric;

	for (uint32_t tries = 0; tries < USABLE_BLOCKS; tries++) {
		uint32_t block = 1 + fabric->qpn_cursor++ % USABLE_BLOCKS;
		uint64_t owner = 0;

		if (atomic_compare_exchange_strong(&fabric->qpn_blocks[block], &owner,
						   (uint64_t)session.id << 32 | own_number))
			return (uint16_t)block;
	}
	return 0;
}

uint32_t qpn_for_index(uint32_t index)
{
	uint16_t *block = &blocks[index / QPN_BLOCK];

	if (!*block)
		*block = claim_block(index / QPN_BLOCK);
	return *block ? *block * QPN_BLOCK + index % QPN_BLOCK : 0;
}

_Static_assert(QPN_BLOCK == TABLE_BLOCK, "a block of numbers is one of the table's");

bool qpn_inherit_block(uint32_t qpn, uint32_t *first)
{
	_Atomic uint64_t *place = &session.fabric->qpn_blocks[qpn / QPN_BLOCK];
	int index = *place ? -1 : table_reserve_block(&qp_table, ARENA_MAX_QPS);
	uint64_t nobody = 0;

	*first = (uint32_t)index;
	if (index < 0 || !atomic_compare_exchange_strong(
				 place, &nobody, (uint64_t)session.id << 32 | *first / QPN_BLOCK))
		return false;
	blocks[*first / QPN_BLOCK] = (uint16_t)(qpn / QPN_BLOCK);
	return true;
}

bool qpn_locate(uint32_t qpn, uint32_t *member_id, uint32_t *index)
{
	uint64_t owner = load_acquire(&session.fabric->qpn_blocks[qpn / QPN_BLOCK % QPN_BLOCKS]);

	*member_id = (uint32_t)(owner >> 32);
	*index = ((uint32_t)owner * QPN_BLOCK + qpn % QPN_BLOCK) % ARENA_MAX_QPS;
	return owner;
}

struct qp *qpn_find_own(uint32_t qpn)
{
	uint32_t member_id, index;

	return qpn_locate(qpn, &member_id, &index) && member_id == session.id ? qp_by_index(index)
									      : NULL;
}

void qpn_forget(void)
{
	memset(blocks, 0, sizeof(blocks));
}
