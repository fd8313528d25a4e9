/*
 * Two processes go through a seeded sequence of valid and invalid requests, state changes and CM
 * calls, in lockstep, and print all that they observe. `compare` runs this on every path.
 *
 * What is printed must not depend on timing. So each step ends when the adapter is at rest, and
 * what the specifications leave undefined is left out, with a comment that says so.
 */
#pragma once

#include "../stress/chance.h"

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PICK(array) ((array)[random_below(COUNT(array))])
#define must(call) require(call, "%s: %s", #call, strerror(errno))
#define must_be_0(call) require(!(errno = (call)), "%s: %s", #call, strerror(errno))

#define PATIENCE_MS 40000
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define QKEY 0x11223344U
#define RNR_FOREVER 7
#define MAX_SGE 3
#define MAX_INLINE 64
#define BATCH 6
#define RECEIVES 16
#define SLOT_BYTES ((size_t)80 * 1024)

/* Each request of a batch has its own slots, since an adapter may work on all at once. */
struct memory {
	uint8_t inbox[RECEIVES][SLOT_BYTES];
	uint8_t local[BATCH][SLOT_BYTES];
	uint8_t announced[BATCH][SLOT_BYTES]; /* by a write with immediate */
	uint8_t target[BATCH][SLOT_BYTES];    /* last, so that a range can pass the regions' end */
};

enum key {
	KEY_WHOLE,
	KEY_SPARE,   /* has any rights and any iova, and may have been deregistered */
	KEY_FOREIGN, /* of another PD */
	KEY_UNKNOWN,
	KEY_WINDOW,
	KEYS
};

/* What the sides tell each other whenever they meet. */
struct card {
	struct {
		uint64_t base; /* the address of struct memory */
		uint32_t lkey, rkey;
	} keys[KEYS];
	uint32_t sender_qpn, responder_qpn, srq_number, psn;
	uint16_t cm_port;
	bool is_refused; /* a CM call, so that no connection comes about */
	enum ibv_qp_state sender_state, responder_state;
};

/* What one seed fixes for both sides. */
struct plan {
	enum ibv_qp_type type;
	bool uses_cm, has_srq, is_extended, signals_all;
	bool is_portable; /* it has only valid requests that every link has */
	enum ibv_mtu mtu;
	uint8_t rnr_retry, read_depth;
};

/* For a comparison with another adapter, what that one lacks can be left out. */
struct options {
	struct sockaddr_in address;
	const char *without;
	unsigned settle_ms; /* for an adapter whose queue pairs do not share one order */
};

#define has(feature) (!strstr(options.without, feature))

extern struct options options;
extern struct plan plan;
extern struct card own, peer;
extern bool is_a, is_iwarp;

/* ---- lockstep.c ---- */

/* Returns in both processes. */
void lockstep_start(void);
int lockstep_end(void);

/* Waits for the other side, and swaps cards. A's lines are printed before B's. */
void meet(void);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
const char *errno_name(int error);
void await_readable(int fd);

/* Gives up its CPU, and fails once the patience that began with `*deadline_ms` at 0 has run out. */
void keep_waiting(uint64_t *deadline_ms, const char *what);

/* ---- adapter.c ---- */

extern struct adapter {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct memory *memory;
	struct ibv_mr *whole, *spare;
	struct ibv_ah_attr address; /* which both sides have */
	struct ibv_ah *ah;
	struct ibv_xrcd *xrcd;

	/* These last for one sequence. Only XRC has two queue pairs. */
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_mw *window;
	struct ibv_qp *sender, *responder;
} adapter;

void adapter_open(void);
void adapter_begin_sequence(void);
void adapter_end_sequence(void);
struct ibv_qp_init_attr_ex adapter_qp_attributes(void);
void adapter_renew_spare(void);

/* ---- states.c ---- */

enum ibv_qp_state state_of(struct ibv_qp *qp);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);

/* Both sides call these. */
void connect_fence(void);
void connect_by_verbs(void);

/* Returns once the other side's adapter has taken all that this side's has sent. */
void pass_fence(void);

/* For a queue pair in RTS whose peer will not answer. */
void shorten_timeout(void);
void modify_at_random(void);

/* ---- cm.c: both sides call these ---- */

/* Returns whether it came to a connection. */
bool cm_connect(void);
void cm_disconnect(void);
void cm_finish(void);

/* ---- requests.c ---- */

#define LAST_WR_ID BATCH /* ends each batch, and is always signalled */

void post_receives(unsigned count, bool may_be_wrong);
void forget_receives(void);

/* Prints what a receive that has completed holds, and frees its slot. */
void say_receive(const struct ibv_wc *wc);

/* Returns whether LAST_WR_ID was accepted. */
bool post_batch(void);
void say_request(const struct ibv_wc *wc);

/* ---- observe.c ---- */

void await_batch(void);

/* Both sides call it, to end a step. */
void observe(void);

/* Each bit is set three times in four. */
static inline uint64_t random_bits_mostly_set(void)
{
	uint64_t first = random_word();

	return first | random_word();
}
