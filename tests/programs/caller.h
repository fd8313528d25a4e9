/*
 * Connections by librdmacm whose every step may fail, for the tests of shortages and of a dying
 * manager. A step that fails says so and leaves all in a state to be closed. Wrong bytes, an error
 * without an errno, and a failure to close end the process.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define PARTNER_PORT 7471

/* One end of a connection. All zeros is a closed one. */
struct end {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char *memory;
	struct offer {
		uint64_t address;
		uint32_t rkey;
	} own, peers;
};

/* The last step that failed. */
extern const char *failed_step;

void insist(bool holds, const char *what);

/* A port of 0 is any. */
bool end_listen(struct end *listener, uint16_t port);

/* Takes the listener's next request, and answers it. */
bool end_accept(struct end *end, struct end *listener);

/* Connects to the listener of this process, with `accepted` as the other end. */
bool end_connect_within(struct end *end, struct end *listener, struct end *accepted);

/* Writes, reads that back, and sends. It waits for each by the channel. */
bool end_exchange(struct end *end);
void end_close(struct end *end);

/* Makes, uses and closes a connection within the process, and one to the partner. */
bool caller_round(void);
