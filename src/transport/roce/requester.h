/* The requester of a reliable connection: go-back-N within a window, and its timers. */
#pragma once

#include "transport/roce/packets.h"
#include "transport/roce/window.h"

/* A packet of the send queue. PSNs run free here, and lose their top bits on the wire. */
struct cursor {
	uint32_t count; /* of its request */
	uint32_t first_psn, psn;
};

struct requester {
	bool started;
	struct cursor oldest; /* the first that is not acknowledged */
	struct cursor next;   /* to be sent */
	uint32_t end_psn;     /* after the last that has ever been sent */
	uint32_t begun;	      /* the count of the first request of which none has */
	uint32_t replies_due; /* reads and atomics between `oldest` and `next` */
	uint32_t unasked;     /* packets since one asked for an acknowledgement */
	struct share share;
	uint64_t held_since_ns; /* while it has gone back and waits for its turn; else 0 */
	bool is_cautious;	/* it sends one packet, and waits for the answer */
	bool has_yielded;	/* what it has in flight no longer counts in the window */

	bool saw_gap; /* in the responses, and has gone back for it */
	uint32_t gap_psn;
	uint32_t retried_psn;	 /* to which it last went back for a loss */
	uint64_t retry_heard_ns; /* the soonest that an answer to that can come */

	uint64_t heard_ns;	       /* or when it began to wait */
	uint64_t timeout_ns, probe_ns; /* when each falls due */
	uint32_t timeouts, probes;
	bool is_out_of_step; /* its answers show that the responder expects `peers_psn` */
	uint32_t peers_psn;

	bool awaits_receive;
	uint32_t rnr_retries;
	uint64_t rnr_until_ns;
};

void requester_receive(struct requester *requester, const struct turn *turn,
		       const struct packet *packet);

/* Acts on its timers, sends what it may, and returns its next deadline. */
uint64_t requester_transmit(struct requester *requester, const struct turn *turn);
