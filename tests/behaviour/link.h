/* A queue pair with all that it needs, connected to the other side's. */
#pragma once

#include "path.h"

#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS | IBV_ACCESS_MW_BIND)
#define QKEY 0x11223344
#define GID_INDEX (on_subnet() ? 0 : 1)
#define GRH 40

/* A field left 0 has the default in its comment. */
struct shape {
	enum ibv_qp_type type; /* RC */
	size_t bytes;	       /* 64 KiB */
	uint32_t depth;	       /* 64 */
	int cqe;	       /* twice the depth */
	int device;
	bool srq, channel, extended, stay_in_rtr;
	bool impatient;	 /* a short retry timer, where a test expects it to run out */
	uint8_t timeout; /* 19 */
	bool never_times_out, limits_rnr;
	uint8_t rnr_retry;
};

struct target {
	uint64_t address;
	uint32_t rkey;
};

struct endpoint {
	union ibv_gid gid;
	uint32_t qpn, psn;
	struct target memory;
};

struct link {
	struct shape shape;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* of the receive CQ */
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp *twin; /* on iWARP, the other end of a link that is connected to itself */
	struct ibv_ah *ah;
	uint8_t *buffer;
	struct ibv_mr *mr;
	struct endpoint own, peer;
};

struct ibv_context *open_device(int index);

/* That of port 1's IPv4 address. */
union ibv_gid gid_of(struct ibv_context *context);

/* Everything but the connection. The queue pair is in INIT. */
struct link link_create(struct shape shape);
struct ibv_qp *link_new_qp(const struct link *link);
void link_to_init(struct link *link);
void link_connect_to(struct link *link, const struct endpoint *peer);
void link_connect_both(struct link *first, struct link *second);

/* Both sides call these. */
struct link link_up(struct side *side, struct shape shape);
void link_connect_sides(struct side *side, struct link *link);
void link_reconnect(struct side *side, struct link *link);

/* Gives each side the other's region; either may be NULL. */
struct target share_region(struct side *side, const struct ibv_mr *mr);

/* After the caller has put in another PD, CQ or SRQ. */
void link_renew_qp(struct link *link);

void link_destroy_qp(struct link *link);
void link_destroy(struct link *link);

struct ibv_mr *register_memory(const struct link *link, void *memory, size_t bytes, int access);
/* That of the port that has the GID, or 0 where there are no LIDs. */
uint16_t lid_of(union ibv_gid gid);
struct ibv_ah_attr address_of(union ibv_gid gid);
struct ibv_sge slice(const struct link *link, size_t offset, size_t length);
struct target offset_by(struct target target, size_t offset);

/* A signalled request of one buffer. For UD it is addressed to the other side. */
struct ibv_send_wr request(const struct link *link, enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   struct target target);
void post(const struct link *link, struct ibv_send_wr *wr);

/*
 * Posts and waits until the peer has acted. Returns the completion's status. On a stream that takes
 * an empty read behind the request, and the status is the first error of the two.
 */
enum ibv_wc_status perform(const struct link *link, enum ibv_wr_opcode opcode, struct ibv_sge sge,
			   struct target target);
enum ibv_wc_status send_slice(const struct link *link, size_t offset, size_t length);

/* Connects a new link to itself, and checks that a write arrives. */
void check_write_to_self(struct link *link);

/* After a send or a write that was posted by hand has completed: waits until it has arrived. */
void await_delivery(const struct link *link);

void post_receive(const struct link *link, uint64_t wr_id, struct ibv_sge sge);

struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status);
void expect_empty(struct ibv_cq *cq);

/* Acknowledges the event too. */
struct ibv_async_event expect_event(const struct link *link, enum ibv_event_type type);

enum ibv_qp_state state_of(struct ibv_qp *qp);

/* On iWARP an error ends the connection, and the peer follows. Elsewhere it stays in RTS. */
void expect_state_after_peers_error(struct ibv_qp *qp);
int move_to(struct ibv_qp *qp, enum ibv_qp_state state);
