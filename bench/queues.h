/* The verbs that the benchmark's programs have in common. Each exits if it fails. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>

#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static inline void *need(void *object, const char *what)
{
	if (!object)
		err(EXIT_FAILURE, "cannot make %s", what);
	return object;
}

#define MUST(call) ((call) ? errx(EXIT_FAILURE, "%s has failed", #call) : (void)0)

double seconds_now(void);
/* Zeroed memory that the children of a fork share, or that is private. */
void *map_memory(size_t bytes, int sharing);
/* One that only sleeps, so that the program has threads. */
void start_idle_thread(void);
/* Waits for every child, each of which must succeed. */
void reap_children(void);

/* A PD of the first device. */
struct ibv_pd *open_pd(void);
/* An RC queue pair in INIT. */
struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth);
/* To another queue pair of the same port. */
void connect_qp(struct ibv_qp *qp, uint32_t qpn);
void connect_qp_within(struct ibv_qp *qp, uint32_t qpn, uint8_t timeout);
struct ibv_mr *register_memory(struct ibv_pd *pd, void *memory, size_t bytes);
void post_receive_of(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset, uint32_t bytes);
void post_send_of(struct ibv_qp *qp, const struct ibv_mr *mr, uint32_t bytes);
/* Both use the region's first 8 bytes. */
void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr);
void post_send(struct ibv_qp *qp, const struct ibv_mr *mr);
/* Spins until a completion comes, which must be a success. Its wr_id is its queue pair. */
struct ibv_wc await_completion(struct ibv_cq *cq);
/* Passes over the completions of sends. */
struct ibv_qp *await_message(struct ibv_cq *cq);

/* Two processes with a queue pair between them. */
struct pair {
	struct ibv_qp *qp;
	int socket;
	bool is_child;
};

struct target {
	uint64_t address;
	uint32_t qpn, rkey;
};

struct pair pair_fork(uint32_t depth);
/* Both call it, and each gets the other's. */
struct target pair_exchange(const struct pair *pair, struct target own);
