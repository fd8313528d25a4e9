/* What the parts of one worker share. */
#pragma once

#include "stress.h"

#define DEPTH 8
#define MAX_WINDOW_BYTES (256 << 10)
#define MAX_MESSAGE_BYTES (16 << 10)
#define INLINE_BYTES 64
#define SRQ_DEPTH (CONNECTIONS * DEPTH)
#define ALL_RIGHTS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* Shows the overseer that a kill now would be in mid-operation. */
#define VERB(call)                                     \
	({                                             \
		worker.seat->is_in_verb = true;        \
		__typeof__(call) verb_result = (call); \
		worker.seat->is_in_verb = false;       \
		verb_result;                           \
	})
#define MUST(call) require(!VERB(call), "%s: %m", #call)

/* A wr_id has one of these, above a count or the number of a buffer. */
enum work { WORK_REQUEST, WORK_RECEIVE, WORK_SHARED_RECEIVE, WORK_DATAGRAM, WORK_DATAGRAM_RECEIVE };
#define WORK_SHIFT 56
#define WORK_ID(work, number) ((uint64_t)(work) << WORK_SHIFT | (number))
#define WORK_NUMBER(wr_id) ((wr_id) & ((1ULL << WORK_SHIFT) - 1))

/* Registered memory of a random kind, between two bands that nobody may touch. */
struct region {
	uint8_t *bytes, *whole;
	size_t length, whole_length;
	bool is_on_heap;
	struct ibv_mr *mr; /* NULL once it is revoked */
	uint64_t revoked_digest;
};

struct region region_create(size_t length);
/* Deregisters it. region_destroy() then checks that it has not changed since. */
void region_revoke(struct region *region);
void region_destroy(struct region *region);

/* What each end tells the other as they connect. */
struct offer {
	uint64_t id, address;
	uint32_t rkey, length, life;
	uint16_t worker, place;
};

/* A request that is outstanding, and what the model expects of it. */
struct expectation {
	enum ibv_wc_opcode opcode;
	bool is_signalled, is_refused;
	uint32_t length;
	uint8_t *result; /* of a read or an atomic, else NULL */
};

enum stage { STAGE_FREE, STAGE_CONNECTING, STAGE_ESTABLISHED, STAGE_DRAINING };

struct connection {
	enum stage stage;
	double due_s; /* by when something must happen */
	struct rdma_cm_id *id;
	struct offer own, peer;
	struct notice *notice;
	bool has_srq, has_failed, sends_have_failed, reached_last_wqe;
	uint32_t turns_left;

	struct region window; /* that the peer writes */
	struct region buffers;
	uint8_t *model; /* the peer's window, as it is after all that has been posted */
	struct expectation expected[DEPTH];
	uint64_t posted, completed, last_result; /* counts of requests */
	uint64_t sent, audited, received;	 /* counts of messages */
	uint64_t receives_posted, receives_completed;
};

extern struct worker {
	unsigned number;
	uint32_t life;
	struct seat *seat;
	bool is_iwarp;
	struct rdma_event_channel *events;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct region shared_buffers;
	struct connection connections[CONNECTIONS];
} worker;

struct sockaddr_in worker_address(unsigned number);
/* Returns how many completions it has checked. */
int worker_poll(void);

/* connection.c */
void connection_begin(unsigned peer);
void connection_take_event(void);
struct connection *connection_of(uint32_t qpn);
/* Gives each its turn. */
void connection_step(struct connection *connection);
void connection_end(struct connection *connection);
/* Whether either end has said that it may break, or the peer has been killed. */
bool connection_is_doomed(const struct connection *connection);

/* traffic.c */
#define BUFFERS_BYTES ((size_t)DEPTH * (MAX_WINDOW_BYTES + MAX_MESSAGE_BYTES))
void traffic_post_receive(struct connection *connection, uint64_t shared_number);
void traffic_post(struct connection *connection);
void traffic_complete(const struct ibv_wc *wc);

/* datagram.c */
void datagram_start(void);
void datagram_send(unsigned peer);
void datagram_complete(const struct ibv_wc *wc);
void datagram_stop(void);

/* chores.c: a random verb that must disturb no traffic. */
void chore(void);
