/*
 * Queue-pair numbers, unique across the fabric. A member claims them in blocks with one atomic
 * instruction, so that creating a queue pair needs no word with the manager.
 */
#pragma once

#include "hca/hca.h"

/* The number of this process's record `index`, or 0 if none is left. Needs the adapter lock. */
uint32_t qpn_for_index(struct hca *hca, uint32_t index);

/*
 * Claims the number's block if nobody has it, and reserves indices for it from `*first` on. Needs
 * the adapter lock.
 */
bool qpn_inherit_block(struct hca *hca, uint32_t qpn, uint32_t *first);

/* Finds whose record has the number. Returns false if nobody's can. */
bool qpn_locate(struct session *session, uint32_t qpn, uint32_t *member_id, uint32_t *index);

/* This process's queue pair of that number, or NULL. Needs the adapter or the intake lock. */
struct qp *qpn_find_own(struct hca *hca, uint32_t qpn);
