/* A message of an agent's that is on its way out, waits for its response, or is coming in. */
#pragma once

#include "manager/ib/management.h"

enum transfer_state { TRANSFER_SENDING, TRANSFER_WAITING, TRANSFER_RECEIVING };

struct transfer {
	struct list node;
	struct mad_agent *agent;
	struct mad_address address;
	enum transfer_state state;
	struct mad_patience patience;
	uint64_t due_ns;

	/* For RMPP, in segments. */
	uint32_t confirmed, sent, window_end;

	uint8_t *mad; /* has room for a whole datagram at least */
	size_t length, room;
};

/* Returns NULL if there are too many. */
struct transfer *transfer_create(struct management *management, struct mad_agent *agent,
				 const struct mad_address *address, const uint8_t *mad,
				 size_t length);
void transfer_free(struct management *management, struct transfer *transfer);
void transfer_wait(struct management *management, struct transfer *transfer, uint64_t ms);

/* The agent's transfer in that state that a datagram from `address` belongs to, or NULL. */
struct transfer *transfer_find(struct mad_agent *agent, enum transfer_state state,
			       const struct mad_address *address, const uint8_t *mad);

/* After the whole message has gone. It is freed unless a response is to come. */
void transfer_sent(struct management *management, struct transfer *transfer);

/* Tells the agent that its request has timed out, and frees it. */
void transfer_fail(struct management *management, struct transfer *transfer);
