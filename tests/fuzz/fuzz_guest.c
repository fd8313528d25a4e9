/*
 * All that a guest can write: commands, WQEs, registers and its own memory. A script of good
 * commands and requests is damaged. No byte outside its memory may change, and a reset leaves
 * nothing.
 */
#include "../simulation/front.h"
#include "hca/serve.h"
#include "mlx5/command.h"
#include "pci/function.h"
#include "pci/memory.h"
#include "script.h"
#include "steering/classifier.h"

#include <linux/pci_regs.h>

/* clang-format off */
enum step {
	NONE, ENABLE, INIT, UAR, EQ, PD, PHYSICAL, PAGED, FREE, CQ, RMP, RC, RC_INIT, RC_RTR, RC_RTS,
	UMR, UMR_INIT, UMR_RTR, UMR_RTS, GSI, GSI_INIT, GSI_RTR, GSI_RTS, DOMAIN, TIS, SQ, SQ_READY,
	RQ, RQ_READY, TIR, TABLE, GROUP, ENTRY, ROOT, RESIZE, COUNTER, REGISTER, UNUSED_PD, DESTROY, STEPS
};

/* Each step has two pages of memory: a ring, and a doorbell record. */
#define PAGE 4096
#define BASE 0x100000
#define AT(step) (BASE + (uint64_t)(step) * 2 * PAGE)
#define RECORD(step) (AT(step) + PAGE)
#define LOG_BLOCKS 4
#define COMMAND_BYTES 0x348

/* These steps make nothing, so their pages are free. */
#define QUEUE AT(NONE)
#define MAILBOXES AT(ENABLE)
#define DATA AT(INIT)

#define QP(step, service) 0x500, NONE, { SET(0xc8, 8, service), NAME(0xe8, 24, PD), \
	SET(0x109, 4, 2), SET(0x111, 4, LOG_BLOCKS), NAME(0x128, 24, UAR), NAME(0x4a8, 24, CQ), \
	NAME(0x5a8, 24, CQ), SET(0x5c0, 64, RECORD(step)), SET(0x880, 64, AT(step)) }
#define CHANGE(opcode, step) opcode, step, { SET(0x100, 3, IBV_MTU_1024), NAME(0x168, 24, step), \
	SET(0x1c0, 5, 1), SET(0x1c8, 8, 1), SET(0x240, 64, 0xffff7f000001), SET(0x2a8, 8, 1), \
	SET(0x550, 3, 7) }
#define WQ(step, log_stride) NAME(0x2c8, 24, PD), NAME(0x2e8, 24, UAR), SET(0x300, 64, RECORD(step)), \
	SET(0x38c, 4, log_stride), SET(0x39b, 5, LOG_BLOCKS), SET(0x880, 64, AT(step)), SET(0x280, 4, 1)
#define KEY(mode) SET(0x90, 5, 0x1f), SET(0x96, 2, mode), NAME(0xe8, 24, PD)

static const struct {
	uint16_t opcode;
	enum step object;
	struct setting settings[12];
} script[STEPS] = {
	[ENABLE] = { 0x104 }, { 0x102 }, { 0x802 },
	[EQ] = { 0x301, NONE, { SET(0xe3, 5, 4), NAME(0xe8, 24, UAR), SET(0x2c0, 64, UINT32_MAX), SET(0x880, 64, AT(EQ)) } },
	[PD] = { 0x800 },
	[PHYSICAL] = { 0x200, NONE, { KEY(0), SET(0xe0, 1, 1) } },
	[PAGED] = { 0x200, NONE, { KEY(1), SET(0x140, 64, 2UL * PAGE), SET(0x220, 32, 1), SET(0x25a, 6, 12),
		SET(0x300, 32, 1), SET(0x880, 64, DATA + PAGE), SET(0x8c0, 64, DATA) } },
	[FREE] = { 0x200, NONE, { KEY(1), SET(0x81, 1, 1), SET(0x220, 32, 4) } },
	[CQ] = { 0x400, NONE, { SET(0xe3, 5, 5), NAME(0xe8, 24, UAR), NAME(0x120, 32, EQ),
		SET(0x240, 64, RECORD(CQ)), SET(0x880, 64, AT(CQ)) } },
	[RMP] = { 0x90c, NONE, { SET(0x108, 4, 1), SET(0x120, 1, 1), WQ(RMP, 5) } },
	[RC] = { QP(RC, 0) }, { CHANGE(0x502, RC) }, { CHANGE(0x503, RC) }, { CHANGE(0x504, RC) },
	[UMR] = { QP(UMR, 0xc) }, { CHANGE(0x502, UMR) }, { CHANGE(0x503, UMR) }, { CHANGE(0x504, UMR) },
	[GSI] = { QP(GSI, 8) }, { CHANGE(0x502, GSI) }, { CHANGE(0x503, GSI) }, { CHANGE(0x504, GSI) },
	[DOMAIN] = { 0x816 },
	[TIS] = { 0x912, NONE, { NAME(0x228, 24, DOMAIN) } },
	[SQ] = { 0x904, NONE, { NAME(0x148, 24, CQ), SET(0x200, 16, 1), NAME(0x268, 24, TIS), WQ(SQ, 6) } },
	[SQ_READY] = { 0x905, SQ, { SET(0x108, 4, 1) } },
	[RQ] = { 0x908, NONE, { NAME(0x148, 24, CQ), WQ(RQ, 4) } },
	[RQ_READY] = { 0x909, RQ, { SET(0x108, 4, 1) } },
	[TIR] = { 0x900, NONE, { NAME(0x1e8, 24, RQ) } },
	[TABLE] = { 0x930 },
	[GROUP] = { 0x933, NONE, { NAME(0xa8, 24, TABLE), SET(0x240, 1, 1) } },
	[ENTRY] = { 0x936, NONE, { NAME(0xa8, 24, TABLE), NAME(0x220, 32, GROUP), SET(0x270, 16, 4),
		SET(0x288, 24, 1), SET(0x1a00, 8, 2), NAME(0x1a08, 24, TIR) } },
	[ROOT] = { 0x92f, NONE, { NAME(0xa8, 24, TABLE) } },
	[RESIZE] = { 0x403, CQ, { SET(0x30, 16, 1), SET(0xe3, 5, 6), SET(0x880, 64, AT(RESIZE)) } },
	[COUNTER] = { 0x771 },
	[REGISTER] = { 0x805, NONE, { SET(0x50, 16, 0x5006), SET(0x94, 4, 1), SET(0xa0, 1, 1) } },
	[UNUSED_PD] = { 0x800 }, { 0x801, UNUSED_PD },
};

/* A key's number stands above its low byte. */
#define BUFFER(bit, length, key, address) SET(bit, 32, length), NAME((bit) + 0x20, 24, key), SET((bit) + 0x40, 64, address)
#define REMOTE SET(0x80, 64, PAGE - 8), NAME(0xc0, 24, PAGED)
#define REGISTRATION NAME(0x60, 24, FREE), SET(0xa0, 16, 1), SET(0xc0, 64, 0x203c2143), SET(0x211, 4, 15), \
	SET(0x2c0, 64, PAGE), SET(0x3da, 6, 12)

static const struct {
	enum step queue;
	uint8_t opcode, segments;
	struct setting settings[12];
} requests[] = {
	{ RC, WQE_RDMA_WRITE, 3, { REMOTE, BUFFER(0x100, 100, PHYSICAL, DATA) } },
	{ RC, WQE_RDMA_READ, 3, { REMOTE, BUFFER(0x100, 100, PAGED, PAGE - 50) } },
	{ RC, WQE_FETCH_ADD, 4, { REMOTE, BUFFER(0x180, 8, PAGED, 0) } },
	{ RC, WQE_SEND_INVALIDATE, 2, { NAME(0x60, 24, FREE), BUFFER(0x80, 100, PAGED, PAGE - 50) } },
	{ RC, WQE_SEND, 2, { BUFFER(0x80, 100, FREE, 0) } },
	{ RC, WQE_UMR, 9, { REGISTRATION, SET(0x80, 1, 1), SET(0x400, 64, DATA) } },
	{ UMR, WQE_UMR, 9, { REGISTRATION, BUFFER(0x400, 16, PHYSICAL, DATA) } },
	{ UMR, WQE_UMR, 8, { NAME(0x60, 24, PAGED), SET(0xc0, 64, 0x20000080), SET(0x201, 1, 1), NAME(0x268, 24, PD) } },
	{ GSI, WQE_SEND, 5, { SET(0xc0, 32, 0x80000001), SET(0x1f0, 16, 1), BUFFER(0x200, 256, PHYSICAL, DATA) } },
	{ SQ, WQE_SEND, 3, { BUFFER(0x100, 64, PHYSICAL, DATA) } },
};
/* clang-format on */

const char *const fuzz_words[] = { "\1\1\1\1\1\1\1\1\1\1\1\1", "\1\2\3\4\5\6\7\10\11\12", NULL };

static struct adapter *adapter;
static struct function function;
static uint32_t numbers[STEPS];
static uint16_t posted[STEPS];

/* The first pages and the last are not the guest's. */
static uint8_t memory[STEPS + 2][2 * PAGE] __attribute__((aligned(PAGE)));

static uint8_t *at(uint64_t physical)
{
	return (uint8_t *)memory + sizeof(*memory) + (physical - BASE);
}

static void interrupt(UNUSED struct function *own, uint32_t vector)
{
	require(vector < FUNCTION_VECTORS);
}

static void write_bar(uint64_t offset, uint32_t value)
{
	function_write(&function, SPACE_BAR, offset, (uint8_t *)&(__be32){ htobe32(value) },
		       sizeof(value));
}

static void begin(void)
{
	static struct classifiers classifiers;

	if (!adapter) {
		adapter = front_add_adapter();
		adapter->hca.front = &function_front_end;
		classifiers_init(adapter->hca.classifiers = &classifiers);
		function.interrupt = interrupt;
		function.mad_socket = -1;
		require(!function_init(&function, &adapter->hca, 0) &&
			!memory_map(&function, &(struct dma_map){ AT(STEPS) - BASE, BASE,
								  (uintptr_t)at(BASE) }));
	}
	memset(at(BASE), 0, AT(STEPS) - BASE);
	memset(numbers, 0, sizeof(numbers));
	memset(posted, 0, sizeof(posted));
	hca_lock(&adapter->hca);
	function_write(&function, SPACE_CONFIG, PCI_COMMAND, &(uint8_t){ PCI_COMMAND_MASTER }, 1);
	write_bar(0x14, QUEUE);
}

static void apply(uint8_t *bytes, const struct setting *setting)
{
	for (; setting->field; setting++)
		field_put_count(bytes, setting->field,
				setting->number_of ? numbers[setting->number_of] : setting->value);
}

/* Returns whether it has succeeded. */
static bool run_command(enum step step, struct input *input, uint8_t choice)
{
	uint8_t in[COMMAND_BYTES] = { 0 }, *entry = at(QUEUE);

	field_put(in, IN_OPCODE, script[step].opcode);
	field_put(in, IN_NUMBER, numbers[script[step].object]);
	apply(in, script[step].settings);
	memset(entry, 0, 64);
	apply(entry, (struct setting[]){ SET(0, 8, 7),
					 SET(0x20, 32, sizeof(in)),
					 SET(0x40, 64, MAILBOXES),
					 SET(0x180, 64, MAILBOXES + PAGE),
					 SET(0x1c0, 32, 0x110),
					 SET(0x1ff, 1, 1),
					 { 0 } });
	if (choice != UINT8_MAX)
		damage(input, choice, in, step == ENTRY || step == GROUP ? sizeof(in) : 0x120);
	memcpy(entry + 0x10, in, 0x10);
	memcpy(at(MAILBOXES), in + 0x10, 0x200);
	field_put(at(MAILBOXES), FIELD(0x1180, 64), MAILBOXES + 0x400);
	memcpy(at(MAILBOXES + 0x400), in + 0x210, sizeof(in) - 0x210);
	if (choice == UINT8_MAX)
		damage(input, DAMAGES + 1, entry, 64);
	write_bar(0x18, 1);
	numbers[step] = field_get(entry + 0x20, OUT_NUMBER);
	return !entry[63] && !entry[0x20];
}

static void post_receive(enum step queue)
{
	apply(at(AT(queue) + posted[queue + 1] % 4 * (uint64_t)SEGMENT_BYTES),
	      (struct setting[]){ BUFFER(0, 200, PAGED, PAGE - 30), { 0 } });
	field_put(at(RECORD(queue)), FIELD(0, 32), ++posted[queue + 1]);
}

static void post_send(struct input *input, size_t which, uint8_t choice)
{
	enum step queue = requests[which].queue;
	uint8_t wqe[3 * BASIC_BLOCK_BYTES] = { 0 };
	uint64_t ring = AT(queue) + (queue == SQ ? 0 : BASIC_BLOCK_BYTES);

	apply(wqe, (struct setting[]){ SET(8, 16, posted[queue]),
				       SET(0x18, 8, requests[which].opcode),
				       NAME(0x20, 24, queue),
				       SET(0x38, 8, requests[which].segments),
				       SET(0x58, 8, WQE_SIGNALLED),
				       { 0 } });
	apply(wqe, requests[which].settings);
	damage(input, choice, wqe, (size_t)requests[which].segments * SEGMENT_BYTES);
	for (size_t done = 0; done < (size_t)requests[which].segments * SEGMENT_BYTES;
	     done += BASIC_BLOCK_BYTES)
		memcpy(at(ring +
			  posted[queue]++ % (1U << LOG_BLOCKS) * (uint64_t)BASIC_BLOCK_BYTES),
		       wqe + done, BASIC_BLOCK_BYTES);
	field_put(at(RECORD(queue)), FIELD(0x20, 32), posted[queue]);
	write_bar((uint64_t)numbers[UAR] * PAGE + 0x804, numbers[queue] << 8);
}

static void act(struct input *input)
{
	uint8_t kind = take(input), choice = take(input), bytes[8];

	if (kind < 0xc0) {
		post_receive(kind % 2 ? RC : RQ);
		post_send(input, kind / 2 % ARRAY_SIZE(requests), choice);
		return;
	}
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = take(input);
	if (kind < 0xd0)
		memcpy(at(AT(choice % STEPS) + kind % 2 * (uint64_t)PAGE + take(input) / 8 * 8ULL),
		       bytes, sizeof(bytes));
	else if (kind < 0xe0)
		function_write(&function, SPACE_BAR,
			       kind % 2 * (uint64_t)numbers[UAR] * PAGE + choice / 4 * 4ULL, bytes,
			       4 + kind / 2 % 2 * 4U);
	else if (kind < 0xe8)
		function_write(&function, SPACE_CONFIG, choice, bytes, kind % 8);
	else if (kind < 0xf0)
		function_read(&function, kind % 2, choice * 17ULL, bytes, kind % 8);
	else
		run_command(ENABLE + choice % (STEPS - 1), input, take(input));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	bool is_damaged = false;

	begin();
	for (enum step step = ENABLE; step < STEPS; step++) {
		uint8_t choice = take(&input);

		is_damaged |= choice >= DAMAGES;
		require(run_command(step, &input, choice) || is_damaged);
	}

	/* The pages of the key are in the other order. */
	*at(DATA) = 0x5a;
	post_send(&input, 0, 0);
	require(is_damaged || *at(DATA + 2ULL * PAGE - 8) == 0x5a);
	while (input.size) {
		act(&input);
		hca_serve(&adapter->hca);
	}
	function_reset(&function);
	hca_unlock(&adapter->hca);
	require(!table_next(&function.firmware.objects, &(uint32_t){ 0 }) &&
		!function.guest.page_count);
	for (size_t i = 0; i < sizeof(*memory); i++)
		require(!memory[0][i] && !memory[STEPS + 1][i]);
	return 0;
}
