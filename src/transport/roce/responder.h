/* The responder of an RC or UC connection: sequence checks, placement and acknowledgements. */
#pragma once

#include "hca/inbound.h"
#include "transport/roce/replies.h"

struct responder {
	uint32_t taken; /* packets since rq_psn */
	uint32_t msn;

	unsigned message; /* BTH_IS_SEND or BTH_IS_WRITE while one is under way */
	struct inbound inbound;
	struct ibv_sge write; /* what is left of it */
	uint32_t write_length;
	struct replies *replies; /* NULL until the first read or atomic */

	bool answer_due;
	uint8_t syndrome;
	uint8_t last_nak; /* not 0 once it has ended a DC connection */
	bool sent_nak;	  /* for the packet that is expected */
	uint32_t last_stray_psn;

	/*
	 * While the program answers each message at once, its answer carries the acknowledgement.
	 */
	bool converses;
	uint32_t unanswered_messages;
	uint64_t message_ns;

	/* After an RNR NAK. */
	bool is_starved;
	struct rq_waiter waiter;
	uint32_t credits_sent;
	uint64_t look_again_ns;
};

void responder_init(struct responder *responder, struct qp *qp);
void responder_fini(struct responder *responder);
void responder_receive(struct responder *responder, const struct turn *turn,
		       const struct packet *packet);

/* The program has posted a request. */
void responder_note_post(struct responder *responder, uint64_t now_ns);

/* Sends what is due, in any state of the queue pair, and returns its next deadline. */
uint64_t responder_transmit(struct responder *responder, const struct turn *turn, bool may_hold);
