/* UMR: the WQE that binds a window, or gives an mkey its layout, its rights and its signature. */
#pragma once

#include "hca/mkey.h"
#include "mlx5/rings.h"
#include "mlx5/segments.h"
#include "proto/fields.h"

/* A key's context, in a UMR and in the command that makes the key. */
#define MKC_BYTES 64
enum {
	MKC_FREE = FIELD(0x1, 1),
	MKC_ACCESS_MODE_4_2 = FIELD(0x3, 3),
	MKC_UMR_EN = FIELD(0x10, 1),
	MKC_A = FIELD(0x11, 1),
	MKC_RW = FIELD(0x12, 1),
	MKC_RR = FIELD(0x13, 1),
	MKC_LW = FIELD(0x14, 1),
	MKC_ACCESS_MODE_1_0 = FIELD(0x16, 2),
	MKC_MKEY_7_0 = FIELD(0x38, 8),
	MKC_LENGTH64 = FIELD(0x60, 1),
	MKC_BSF_EN = FIELD(0x61, 1),
	MKC_EN_RINVAL = FIELD(0x67, 1),
	MKC_PD = FIELD(0x68, 24),
	MKC_START_ADDR = FIELD(0x80, 64),
	MKC_LEN = FIELD(0xc0, 64),
	MKC_TRANSLATIONS_OCTWORD_SIZE = FIELD(0x1a0, 32),
	MKC_LOG_ENTITY_SIZE = FIELD(0x1da, 6),
};

/* What a UMR does not change stays as it is here. Under key_lock(). */
struct fw_mkey {
	struct fw_object object;
	struct mkey mkey;
	struct mr memory; /* if it is of a umem */
	bool takes_umr, takes_signature;
	uint32_t entity_bytes; /* of each entry, or 0 if they have their own lengths */
	uint32_t access;
	uint64_t iova, length;
	struct list node; /* among a queue pair's `signature_keys` */
	bool has_drained; /* for the error that it has now */
};

/* Under key_lock(), or for a guest the adapter lock. The one that has the key, whatever its low
 * byte; or NULL. */
struct fw_mkey *umr_find_mkey(struct hca *hca, uint32_t key);

/* As enum ibv_access_flags. */
uint32_t umr_read_access(const uint8_t *context);

/*
 * Fills in `count` entries, or fewer, and the change's layout. Returns false, with the reason, for
 * a malformed list.
 */
bool umr_read_layout(const struct fw_mkey *mkey, const uint8_t *list, uint32_t count,
		     struct layout_entry *entries, struct mkey_change *change);

/* Of a guest's key. Returns false, with the reason, for one that the device lacks. */
bool umr_read_page_size(const uint8_t *context, struct mkey_change *change);

/* The next two need the queue pair's lock. */
enum ibv_wc_status umr_perform(struct fw_qp *qp, struct segments *segments);
/* Whether a key that it has set up has failed a check since the last call. */
bool umr_take_signature_errors(struct fw_qp *qp);

/* Before its CQ can go. */
void umr_forget_qp(struct fw_qp *qp);
