/* Agents: who gets each datagram, and requests that wait for their responses. */
#pragma once

#include "manager/ib/management.h"

/* Returns 0, -EINVAL if it is ill-formed or another takes the same requests, or -ENOMEM. */
int agent_register(struct management *management, struct mad_agent *agent);
void agent_unregister(struct management *management, struct mad_agent *agent);

/* A request's transaction ID gets the agent's mark in its upper half. */
void agent_send(struct management *management, struct mad_agent *agent,
		const struct mad_address *address, const uint8_t *mad, size_t length,
		struct mad_patience patience);

/* Returns whether an agent took the datagram. */
bool agents_receive(struct management *management, const struct mad_address *address,
		    const uint8_t mad[MAD_BYTES]);

uint64_t agents_advance(struct management *management);
