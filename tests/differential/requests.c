/* Random work requests, a few of them wrong in some way. */
#include "sequences.h"

#define GRH_BYTES 40
#define GAP_BYTES 24
#define MAX_MESSAGE ((uint32_t)SLOT_BYTES - 4096)
#define MAX_DATAGRAM 4096U

/* A socket holds a batch of these, and iWARP has each in one segment, which it checks as a whole.
 */
#define MAX_SHORT_MESSAGE 5000U

struct buffers {
	int count;
	struct ibv_sge sges[MAX_SGE + 1];
	uint8_t *starts[MAX_SGE + 1];
};

static struct buffers receives[RECEIVES], sends[BATCH + 1];
static bool is_posted[RECEIVES];

static bool is_reliable(void)
{
	return plan.type != IBV_QPT_UC && plan.type != IBV_QPT_UD;
}

static bool goes_wrong(uint32_t rarity)
{
	return !plan.is_portable && one_in(rarity);
}

static bool may_be_refused(uint32_t rarity)
{
	return has("refusals") && goes_wrong(rarity);
}

static uint32_t choose_length(uint32_t most)
{
	static const uint32_t edges[] = { 0,   1,    8,	   64,	 128,  129,  256,   257,
					  512, 1023, 1024, 1025, 2048, 4096, 65536, 65537 };
	uint32_t length = one_in(2) ? PICK(edges) : random_below(one_in(3) ? most + 1 : 200);

	return length < most ? length : most;
}

static enum key choose_key(uint32_t rarity)
{
	return goes_wrong(10)	    ? KEY_SPARE
	       : goes_wrong(rarity) ? (enum key)(KEY_FOREIGN + one_in(2))
				    : KEY_WHOLE;
}

static uint64_t offset_of(const uint8_t *bytes)
{
	return (uint64_t)(bytes - (uint8_t *)adapter.memory);
}

static void lay_out(struct buffers *buffers, uint8_t *slot, uint32_t length, int count,
		    enum key key)
{
	buffers->count = count;
	for (int i = 0; i < count; i++) {
		uint32_t part = i == count - 1 ? length : random_below(length + 1);
		enum key own_key = i == count - 1 ? key : KEY_WHOLE;

		slot += random_below(GAP_BYTES);
		buffers->starts[i] = slot;
		buffers->sges[i] = (struct ibv_sge){ own.keys[own_key].base + offset_of(slot), part,
						     own.keys[own_key].lkey };
		slot += part;
		length -= part;
	}
}

static unsigned long long digest_of(const struct buffers *buffers, uint32_t start, uint32_t end)
{
	static uint8_t joined[SLOT_BYTES];
	uint8_t *at = joined;

	for (int i = 0; i < buffers->count; i++)
		at = mempcpy(at, buffers->starts[i], buffers->sges[i].length);
	return digest(joined + start, end - start);
}

/* ---- Receives ---- */

void forget_receives(void)
{
	memset(is_posted, 0, sizeof(is_posted));
}

void post_receives(unsigned count, bool may_be_wrong)
{
	for (uint64_t slot = 0; slot < RECEIVES && count; slot++) {
		if (is_posted[slot])
			continue;

		bool is_wrong = may_be_wrong && goes_wrong(4);
		uint32_t length = is_wrong && one_in(2) ? choose_length(MAX_MESSAGE) : MAX_MESSAGE;
		enum key key = is_wrong ? choose_key(8) : KEY_WHOLE;
		int sges = is_wrong ? (int)random_below(MAX_SGE + 1) : 1 + (int)random_below(2);
		struct ibv_recv_wr *bad, wr = { slot, NULL, receives[slot].sges, sges };

		lay_out(&receives[slot], adapter.memory->inbox[slot], length, sges, key);

		int error = adapter.srq ? ibv_post_srq_recv(adapter.srq, &wr, &bad)
					: ibv_post_recv(adapter.responder, &wr, &bad);

		if (is_wrong || error)
			say("posts receive %u of %u bytes in %d with key %d: %s", (unsigned)slot,
			    length, sges, key, errno_name(error));
		is_posted[slot] = !error;
		count--;
	}
}

/*
 * Of a completion in error only the ID and the status are defined, and its buffer's content is not.
 * Nor is that of a buffer beyond the message, or of a GRH from one link to another.
 */
void say_receive(const struct ibv_wc *wc)
{
	unsigned flags = wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV |
					 (plan.type == IBV_QPT_UD ? IBV_WC_GRH : 0));
	uint32_t immediate = flags & IBV_WC_WITH_IMM ? wc->imm_data : 0;

	require(wc->wr_id < RECEIVES && is_posted[wc->wr_id], "a receive has completed twice");
	is_posted[wc->wr_id] = false;
	if (wc->status) {
		say("receive %u: %s", (unsigned)wc->wr_id, ibv_wc_status_str(wc->status));
		return;
	}
	require(wc->qp_num == own.responder_qpn, "a receive has another's qp_num");
	require(plan.type != IBV_QPT_UD || wc->src_qp == peer.sender_qpn, "src_qp is wrong");
	require(!(flags & IBV_WC_WITH_INV) || wc->invalidated_rkey == own.keys[KEY_WINDOW].rkey,
		"invalidated_rkey is wrong");
	say("receive %u: opcode %d, flags %#x, immediate %#x, %u bytes, %.16llx",
	    (unsigned)wc->wr_id, wc->opcode, flags, immediate, wc->byte_len,
	    wc->opcode == IBV_WC_RECV
		    ? digest_of(&receives[wc->wr_id], plan.type == IBV_QPT_UD ? GRH_BYTES : 0,
				wc->byte_len)
		    : digest(adapter.memory->announced[immediate % BATCH], wc->byte_len));
}

/* ---- Sends ---- */

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool fills_buffers(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static enum ibv_wr_opcode choose_opcode(void)
{
	static const enum ibv_wr_opcode basic[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						    IBV_WR_RDMA_READ };
	static const enum ibv_wr_opcode portable[] = { IBV_WR_RDMA_WRITE_WITH_IMM,
						       IBV_WR_ATOMIC_FETCH_AND_ADD,
						       IBV_WR_ATOMIC_CMP_AND_SWP };
	static const enum ibv_wr_opcode windows[] = { IBV_WR_BIND_MW, IBV_WR_BIND_MW,
						      IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV };

	if (plan.type == IBV_QPT_UD && !may_be_refused(16))
		return one_in(2) ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM;
	if (plan.type == IBV_QPT_UC && !may_be_refused(3))
		return random_below(IBV_WR_SEND_WITH_IMM + 1);
	if (!has("extras") || plan.is_extended || one_in(2))
		return PICK(basic);
	if (has("windows") && goes_wrong(5))
		return PICK(windows);
	if (has("stores") && goes_wrong(12))
		return IBV_WR_ATOMIC_WRITE;
	return goes_wrong(6) ? IBV_WR_SEND_WITH_IMM : PICK(portable);
}

static void choose_bind(struct ibv_send_wr *wr)
{
	uint8_t *start = adapter.memory->target[random_below(2)];

	own.keys[KEY_WINDOW].rkey = ibv_inc_rkey(own.keys[KEY_WINDOW].rkey);
	wr->bind_mw.mw = adapter.window;
	wr->bind_mw.rkey = own.keys[KEY_WINDOW].rkey;
	wr->bind_mw.bind_info =
		(struct ibv_mw_bind_info){ adapter.whole, (uintptr_t)start,
					   (BATCH - 1 + goes_wrong(8)) * SLOT_BYTES,
					   REMOTE_RIGHTS & (unsigned)random_bits_mostly_set() };
}

/* Only a fence makes a request wait for the reads before it, so only then does it share a slot. */
static uint64_t choose_target(const struct ibv_send_wr *wr, uint32_t length, enum key key)
{
	uint32_t number = (uint32_t)wr->wr_id;
	uint64_t offset = random_below(1024);

	if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return peer.keys[key].base + offset_of(adapter.memory->announced[number]);
	if (wr->send_flags & IBV_SEND_FENCE)
		number = random_below(number + 1);
	if (length == sizeof(uint64_t) && !may_be_refused(16))
		offset &= 0x18;
	if (length <= MAX_SHORT_MESSAGE && goes_wrong(40))
		return peer.keys[key].base + sizeof(struct memory) - length / 2;
	return peer.keys[key].base + offset_of(adapter.memory->target[number]) + offset;
}

static void address(struct ibv_send_wr *wr, uint32_t length, enum key key)
{
	uint64_t target = choose_target(wr, length, key);

	wr->qp_type.xrc.remote_srqn = peer.srq_number ^ (goes_wrong(60) ? 1U << 20 : 0);
	if (plan.type == IBV_QPT_UD) {
		wr->wr.ud.ah = adapter.ah;
		wr->wr.ud.remote_qpn = peer.responder_qpn ^ (goes_wrong(16) ? 1U << 22 : 0);
		wr->wr.ud.remote_qkey = one_in(8) ? 1U << 31 : QKEY + goes_wrong(8);
	} else if (is_atomic(wr->opcode)) {
		wr->wr.atomic.remote_addr = target;
		wr->wr.atomic.rkey = peer.keys[key].rkey;
		wr->wr.atomic.compare_add = one_in(2) ? 0 : random_word();
		wr->wr.atomic.swap = random_word();
	} else {
		wr->wr.rdma.remote_addr = target;
		wr->wr.rdma.rkey = peer.keys[key].rkey;
	}
}

/*
 * Returns whether later requests need a fence: this one may fail after the responder has seen it,
 * or it reads through the window, which a send with invalidate could otherwise close first.
 */
static bool choose_request(struct ibv_send_wr *wr, unsigned flags)
{
	enum ibv_wr_opcode opcode = wr->opcode = choose_opcode();
	enum key lkey = choose_key(50), rkey = choose_key(50);
	uint32_t length = choose_length(plan.type == IBV_QPT_UD ? MAX_DATAGRAM + may_be_refused(4)
					: is_reliable()		? MAX_MESSAGE
								: MAX_SHORT_MESSAGE);
	int count = !one_in(4) || ((plan.is_portable || !has("refusals")) && fills_buffers(opcode))
			    ? 1
			    : 1 + (int)random_below(MAX_SGE + may_be_refused(4));
	struct buffers *buffers = &sends[wr->wr_id];

	if (adapter.window && goes_wrong(30))
		rkey = KEY_WINDOW;
	if (is_atomic(opcode) || opcode == IBV_WR_ATOMIC_WRITE) {
		length = may_be_refused(30) ? 4 : 8;
		count = 1;
	}
	wr->send_flags = flags | (one_in(3) ? 0 : IBV_SEND_SIGNALED) |
			 (one_in(4) ? IBV_SEND_SOLICITED : 0) |
			 (is_reliable() && one_in(4) ? IBV_SEND_FENCE : 0);
	if (lkey == KEY_WHOLE && !fills_buffers(opcode) &&
	    (length <= MAX_INLINE ? one_in(2) : length > 1024 && may_be_refused(40)))
		wr->send_flags |= IBV_SEND_INLINE;
	lay_out(buffers, adapter.memory->local[wr->wr_id], length, count, lkey);
	wr->sg_list = buffers->sges;
	wr->num_sge = length || one_in(2) ? count : 0;
	wr->imm_data = (uint32_t)wr->wr_id + BATCH * random_below(1 << 20);
	address(wr, length, rkey);
	if (opcode == IBV_WR_BIND_MW)
		choose_bind(wr);
	if (opcode == IBV_WR_LOCAL_INV || opcode == IBV_WR_SEND_WITH_INV)
		wr->invalidate_rkey = (opcode == IBV_WR_LOCAL_INV ? &own : &peer)
					      ->keys[goes_wrong(8) ? KEY_UNKNOWN : KEY_WINDOW]
					      .rkey;
	say("posts %u: opcode %d, flags %#x, %u bytes in %d, lkey %d, rkey %d", (unsigned)wr->wr_id,
	    opcode, wr->send_flags, length, wr->num_sge, lkey, rkey);
	return fills_buffers(opcode) && (lkey != KEY_WHOLE || rkey == KEY_WINDOW);
}

static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf parts[MAX_SGE + 1];

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~(unsigned)IBV_SEND_INLINE;
	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	for (int i = 0; i < wr->num_sge; i++)
		parts[i] =
			(struct ibv_data_buf){ sends[wr->wr_id].starts[i], wr->sg_list[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, (size_t)wr->num_sge, parts);
	else
		ibv_wr_set_sge_list(qp, (size_t)wr->num_sge, wr->sg_list);
}

/* Returns whether the last was accepted. */
static bool post_list(struct ibv_send_wr *list, struct ibv_send_wr *last)
{
	struct ibv_qp_ex *qp = plan.is_extended ? ibv_qp_to_qp_ex(adapter.sender) : NULL;
	struct ibv_send_wr *bad = last;
	int error;

	if (qp) {
		ibv_wr_start(qp);
		for (const struct ibv_send_wr *wr = list; wr; wr = wr->next)
			build(qp, wr);
		error = ibv_wr_complete(qp);
	} else {
		error = ibv_post_send(adapter.sender, list, &bad);
	}
	if (error)
		say("%u is refused with %s", (unsigned)bad->wr_id, errno_name(error));
	return !error;
}

bool post_batch(void)
{
	struct ibv_send_wr list[BATCH + 1] = { 0 }, *last = &list[LAST_WR_ID];
	uint32_t count = 1 + random_below(one_in(2) ? 2 : BATCH);
	unsigned flags = 0;

	/* What follows a request that fails is flushed, but may have been carried out. */
	for (uint32_t i = 0; i < count; i++) {
		pattern_fill(adapter.memory->local[i], SLOT_BYTES, random_word());
		list[i].wr_id = i;
		list[i].next = i + 1 < count ? &list[i + 1] : last;
		flags |= choose_request(&list[i], flags) ? IBV_SEND_FENCE : 0;
	}

	/* It does nothing, but its completion shows that all before it have been carried out. */
	*last = (struct ibv_send_wr){ LAST_WR_ID,
				      .opcode = plan.type == IBV_QPT_UD ? IBV_WR_SEND
						: is_iwarp		? IBV_WR_RDMA_READ
									: IBV_WR_RDMA_WRITE,
				      .send_flags = IBV_SEND_SIGNALED | flags,
				      .qp_type.xrc.remote_srqn = peer.srq_number };
	if (plan.type == IBV_QPT_UD)
		last->wr.ud = (typeof(last->wr.ud)){ adapter.ah, peer.responder_qpn, QKEY - 1 };
	return post_list(list, last) || post_list(last, last);
}

void say_request(const struct ibv_wc *wc)
{
	bool has_data = wc->opcode == IBV_WC_RDMA_READ || wc->opcode == IBV_WC_FETCH_ADD ||
			wc->opcode == IBV_WC_COMP_SWAP;
	unsigned number = (unsigned)wc->wr_id;

	require(number <= LAST_WR_ID && wc->qp_num == own.sender_qpn, "a completion is another's");
	if (wc->status || number == LAST_WR_ID)
		say("request %u: %s", number, ibv_wc_status_str(wc->status));
	else if (has_data)
		say("request %u: opcode %d, %u bytes, %.16llx", number, wc->opcode, wc->byte_len,
		    (unsigned long long)digest(adapter.memory->local[number], SLOT_BYTES));
	else
		say("request %u: opcode %d", number, wc->opcode);
}
