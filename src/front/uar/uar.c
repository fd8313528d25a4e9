#include "front/uar/uar.h"

#include "front/uar/segv.h"
#include "front/uar/store.h"
#include "hca/qpn.h"
#include "util/procfs.h"
#include "util/stack_call.h"

#include <fcntl.h>
#include <sys/mman.h>

/* Where stores do not trap, the records are read at an interval that grows while they stay as they
 * are. */
#define SHORTEST_NAP_NS (20 * NS_PER_US)
#define LONGEST_NAP_NS NS_PER_MS

/* What a function may use below its stack pointer, with room to spare. */
#define RED_ZONE_BYTES 256

/* store_x86_64.S uses these two. */
__attribute__((used)) uint64_t uar_page;
__attribute__((used)) THREAD_LOCAL uint64_t uar_held_doorbell;

static struct firmware *firmware;
static void (*on_rung)(const struct fw_object *qp);
static bool was_told_to_poll;
static _Atomic bool polls;

static void begin_polling(void)
{
	polls = true;
	sys_call(SYS_mprotect, uar_page, os_page_size(), READ_WRITE);
	os_signal(firmware->hca->session.doorbell);
}

__attribute__((used)) void uar_store(uint64_t address, uint64_t value)
{
	uint64_t offset = address - uar_page;

	scoped_errno();
	if (unlikely(offset >= os_page_size())) {
		memcpy(to_pointer(address), &value, sizeof(value));
	} else if (offset == UAR_SEND && uar_held_doorbell == DOORBELL_IS_AWAITED) {
		uar_held_doorbell = value;
	} else {
		const struct fw_object *qp = fw_ring_doorbell(firmware, offset, value);

		if (qp)
			on_rung(qp);
	}
}

void uar_release_doorbell(const struct qp *qp)
{
	uint64_t value = uar_held_doorbell;

	uar_held_doorbell = 0;
	if (unlikely(value > DOORBELL_IS_AWAITED && (uint32_t)be64toh(value) >> 8 != qp->qpn))
		fw_ring_doorbell(firmware, UAR_SEND, value);
	else if (likely(qp->ring && (value > DOORBELL_IS_AWAITED || load_relaxed(&polls))))
		fw_ring_send(fw_qp_of(qp));
}

struct trap {
	uint64_t address;
	ucontext_t *context;
};

/* A store that is left to run again has been patched, or no longer traps. */
static long emulate(void *argument)
{
	const struct trap *trap = argument;
	struct store store;

	if (store_try_patch(trap->context))
		return 0;
	if (!store_decode(trap->context, &store)) {
		begin_polling();
		return 0;
	}
	store_skip(trap->context, &store);
	uar_store(trap->address, store.value);
	return 0;
}

/* A stack for signals may be far too small for the adapter's work. */
static bool handle_fault(const siginfo_t *info, ucontext_t *context)
{
	struct trap trap = { (uintptr_t)info->si_addr, context };
	const stack_t *alternate = &context->uc_stack;
	uint64_t top = align_down(store_stack_pointer(context) - RED_ZONE_BYTES, 16);

	if (info->si_code == SI_KERNEL)
		return store_is_being_patched(context);
	if (info->si_code != SEGV_ACCERR || !uar_page || trap.address - uar_page >= os_page_size())
		return false;
	if ((uintptr_t)&trap - (uintptr_t)alternate->ss_sp < alternate->ss_size &&
	    top - (uintptr_t)alternate->ss_sp >= alternate->ss_size)
		stack_call(emulate, &trap, to_pointer(top));
	else
		emulate(&trap);
	return true;
}

void uar_start(void (*rung)(const struct fw_object *qp))
{
	const char *way = getenv(DOORBELLS_VARIABLE);

	on_rung = rung;
	was_told_to_poll = way && !strcmp(way, "poll");
	if (!was_told_to_poll)
		segv_start(handle_fault);
}

void uar_note_fork(void)
{
	segv_note_fork();
	store_note_fork();
}

/* A debugger would stop at each trap. */
static bool is_traced(void)
{
	struct procfs_file status;
	uint64_t tracer = 0;

	if (procfs_open(&status, AT_FDCWD, "/proc/self/status"))
		return false;

	const char *text = procfs_find(&status, "TracerPid:");

	if (text)
		procfs_number(&text, 10, &tracer);
	procfs_close(&status);
	return tracer;
}

int uar_open(struct firmware *owner)
{
	long address = uar_page ? 0
				: sys_call(SYS_mmap, NULL, os_page_size(), PROT_READ,
					   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address < 0)
		return refuse_system((int)address, "map a page");
	firmware = owner;
	uar_page = uar_page ?: (uint64_t)address;
	if (was_told_to_poll || is_traced())
		begin_polling();
	else
		segv_take_back();
	return 0;
}

uint64_t uar_serve(void)
{
	static uint64_t nap_ns;

	if (!polls)
		return NEVER;
	nap_ns = fw_poll_doorbells(firmware)
			 ? SHORTEST_NAP_NS
			 : min_u64(nap_ns + nap_ns / 4 + SHORTEST_NAP_NS / 4, LONGEST_NAP_NS);
	return os_now_ns() + nap_ns;
}

void uar_note_cq(struct fw_cq *cq)
{
	if (polls)
		fw_mark_unarmed(cq);
}
