/* A ConnectX with one of each object, made by good commands that a target may damage. */
#pragma once

#include "../simulation/front.h"
#include "hca/cqe.h"
#include "mlx5/mailbox.h"
#include "script.h"
#include "steering/classifier.h"

enum step {
	NONE,
	PD,
	UAR,
	UMEM,
	CQ,
	RMP,
	DCT,
	MKEY,
	PSV,
	RC,
	RC_INIT,
	RC_RTR,
	RC_RTS,
	UD,
	UD_INIT,
	UD_RTR,
	UD_RTS,
	DCI,
	DCI_INIT,
	DCI_RTR,
	DCI_RTS,
	DOMAIN,
	TIS,
	SQ,
	SQ_READY,
	RQ,
	RQ_READY,
	RQT,
	TIR,
	TIR_HASH,
	RMP_LIMIT,
	CQ_PERIOD,
	PAGES,
	COUNTER,
	RC_QUERY,
	CAPS,
	ADDRESS,
	STEPS
};

/* Each queue has this much of the umem, at its step's place, and its doorbell record at the end. */
#define QUEUE_BYTES 4096
#define RECORD_AT (QUEUE_BYTES - 8)
#define LOG_BLOCKS 5
#define COMMAND_BYTES 0x140

#define AT(step) ((uint64_t)(step)*QUEUE_BYTES)

/* clang-format off */
#define QP(step, service) 0x500, NONE, { SET(0xc8, 8, service), NAME(0xe8, 24, PD), \
	SET(0x111, 4, LOG_BLOCKS), NAME(0x128, 24, UAR), NAME(0x4a8, 24, CQ), NAME(0x5a8, 24, CQ), \
	SET(0x5c0, 64, AT(step) + RECORD_AT), SET(0x625, 3, 1), NAME(0x628, 24, RMP), \
	NAME(0x7e0, 32, UMEM), SET(0x800, 64, AT(step)), NAME(0x840, 32, UMEM) }
#define CHANGE(opcode, step) opcode, step, { SET(0x100, 3, IBV_MTU_1024), NAME(0x168, 24, step), \
	SET(0x1c0, 5, 1), SET(0x1c8, 8, 1), SET(0x240, 64, 0xffff7f000001), SET(0x2a8, 8, 1), \
	SET(0x550, 3, 7) }
#define WQ(step, log_stride) NAME(0x2c8, 24, PD), NAME(0x2e8, 24, UAR), \
	SET(0x300, 64, AT(step) + RECORD_AT), SET(0x38c, 4, log_stride), SET(0x39b, 5, LOG_BLOCKS), \
	NAME(0x3c0, 32, UMEM), NAME(0x3e0, 32, UMEM), SET(0x400, 64, AT(step)), SET(0x280, 4, 1)

static const struct script_line {
	uint16_t opcode;
	enum step object; /* that it changes or asks about */
	struct setting settings[14];
} script[STEPS] = {
	[PD] = { 0x800 },
	[CQ] = { 0x400, NONE, { SET(0x8e, 1, 1), NAME(0xa0, 32, UMEM), SET(0xe3, 5, LOG_BLOCKS),
		NAME(0xe8, 24, UAR), SET(0x240, 64, AT(CQ) + RECORD_AT), SET(0x280, 64, AT(CQ)),
		NAME(0x2c0, 32, UMEM) } },
	[RMP] = { 0x90c, NONE, { SET(0x108, 4, 1), SET(0x120, 1, 1), WQ(RMP, 5) } },
	[DCT] = { 0x710, NONE, { NAME(0xc8, 24, CQ), SET(0xec, 3, 7), NAME(0x128, 24, RMP),
		NAME(0x148, 24, PD), SET(0x1c5, 3, IBV_MTU_1024) } },
	[MKEY] = { 0x200, NONE, { SET(0x81, 1, 1), SET(0x90, 1, 1), SET(0x96, 2, 2), SET(0xe1, 1, 1),
		NAME(0xe8, 24, PD), SET(0x220, 32, 8) } },
	[PSV] = { 0x600, NONE, { SET(0x40, 4, 1), NAME(0x48, 24, PD) } },
	[RC] = { QP(RC, 0) }, { CHANGE(0x502, RC) }, { CHANGE(0x503, RC) }, { CHANGE(0x504, RC) },
	[UD] = { QP(UD, 2) }, { CHANGE(0x502, UD) }, { CHANGE(0x503, UD) }, { CHANGE(0x504, UD) },
	[DCI] = { QP(DCI, 5) }, { CHANGE(0x502, DCI) }, { CHANGE(0x503, DCI) }, { CHANGE(0x504, DCI) },
	[DOMAIN] = { 0x816 },
	[TIS] = { 0x912, NONE, { NAME(0x228, 24, DOMAIN) } },
	[SQ] = { 0x904, NONE, { NAME(0x148, 24, CQ), NAME(0x268, 24, TIS), WQ(SQ, 6) } },
	[SQ_READY] = { 0x905, SQ, { SET(0x108, 4, 1) } },
	[RQ] = { 0x908, NONE, { NAME(0x148, 24, CQ), WQ(RQ, 4) } },
	[RQ_READY] = { 0x909, RQ, { SET(0x108, 4, 1) } },
	[RQT] = { 0x916, NONE, { SET(0x1d0, 16, 1), NAME(0x888, 24, RQ) } },
	[TIR] = { 0x900, NONE, { SET(0x120, 4, 1), NAME(0x208, 24, RQT), NAME(0x228, 24, DOMAIN) } },
	[TIR_HASH] = { 0x901, TIR, { SET(0x80, 64, 4), SET(0x220, 4, 2), SET(0x380, 32, 3) } },
	[RMP_LIMIT] = { 0x90d, RMP, { SET(0x80, 64, 1), SET(0x108, 4, 1), SET(0x2b0, 16, 2) } },
	[CQ_PERIOD] = { 0x403, CQ, { SET(0x60, 32, 3) } },
	[PAGES] = { 0x200, NONE, { SET(0x91, 4, 15), SET(0x96, 2, 1), NAME(0xe8, 24, PD),
		SET(0x140, 64, QUEUE_BYTES), NAME(0x320, 32, UMEM), SET(0x340, 64, AT(PAGES)) } },
	[COUNTER] = { 0x939 },
	[RC_QUERY] = { 0x50b, RC },
	[CAPS] = { 0x100 },
	[ADDRESS] = { 0x760 },
};
/* clang-format on */

static struct adapter *adapter;
static struct firmware firmware;
static struct fw_object *objects[STEPS];

/* The first queue's worth, and the last, are no part of the umem. */
static uint8_t memory[STEPS + 2][QUEUE_BYTES] __attribute__((aligned(QUEUE_BYTES)));

static inline uint8_t *queue_of(enum step step)
{
	return memory[step + 1];
}

/* Takes the adapter lock. */
static inline void connectx_begin(void)
{
	static struct classifiers classifiers;

	if (!adapter) {
		firmware.hca = &(adapter = front_add_adapter())->hca;
		classifiers_init(adapter->hca.classifiers = &classifiers);
		adapter->hca.report_signature = cqe_report_signature;
	}
	memset(memory, 0, sizeof(memory));
	memset(objects, 0, sizeof(objects));
	hca_lock(&adapter->hca);
	objects[UAR] = fw_create(&firmware, &adapter->context, FW_UAR, sizeof(struct fw_object));
	objects[UMEM] = fw_create(&firmware, &adapter->context, FW_UMEM, sizeof(struct fw_umem));
	require(objects[UAR] && objects[UMEM] &&
		!fw_register_umem((struct fw_umem *)objects[UMEM], (uintptr_t)queue_of(0),
				  AT(STEPS), 0));
}

static inline uint32_t number_of(enum step step)
{
	return objects[step] ? objects[step]->number : 0;
}

static inline void write_command(enum step step, uint8_t in[COMMAND_BYTES])
{
	memset(in, 0, COMMAND_BYTES);
	field_put(in, IN_OPCODE, script[step].opcode);
	field_put(in, IN_NUMBER, number_of(script[step].object));
	for (const struct setting *setting = script[step].settings; setting->field; setting++)
		field_put_count(in, setting->field,
				setting->number_of ? number_of(setting->number_of)
						   : setting->value);
}

/* Every refusal must have its reason. */
static inline int run_command(enum step step, const uint8_t *in, size_t length)
{
	enum step object = script[step].object;
	uint8_t out[COMMAND_BYTES];
	struct mailbox mailbox = { step >= CAPS	      ? COMMAND_GENERAL
				   : step == RC_QUERY ? COMMAND_QUERY
				   : object	      ? COMMAND_MODIFY
						      : COMMAND_CREATE,
				   in,
				   out,
				   length,
				   sizeof(out),
				   objects[object] };

	if (!script[step].opcode || (object && !objects[object]))
		return 0;
	explain_forget();

	int ret = mailbox_execute(&firmware, &adapter->context, &mailbox);

	require(!ret || explain_has_reason());
	require(ret == -EREMOTEIO ? out[0] : ret || !out[0]);
	if (!ret && mailbox.class == COMMAND_CREATE)
		objects[step] = mailbox.object;
	return ret;
}

static inline void connectx_end(void)
{
	for (enum step step = STEPS - 1; step; step--)
		require(!objects[step] || !fw_destroy(objects[step]));
	hca_unlock(&adapter->hca);
	for (size_t i = 0; i < QUEUE_BYTES; i++)
		require(!memory[0][i] && !memory[STEPS + 1][i]);
}
