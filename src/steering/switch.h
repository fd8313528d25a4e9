/*
 * The learning switch that joins a fabric's Ethernet ports. A set of ports has port_bit() of each.
 * A cluster has a switch for each MAX_DEVICES of its adapters, and they are not joined.
 */
#pragma once

#include "ipc/session.h"

_Static_assert(MAX_DEVICES *MAX_PORTS <= 64, "a word has a bit for each Ethernet port");

static inline uint64_t port_bit(uint16_t port)
{
	return 1ULL << (port - 1U) % 64;
}

/* The port that has bit 0 on the same switch. */
static inline uint16_t switch_first_port(uint16_t port)
{
	return (uint16_t)((port - 1U) / 64 * 64 + 1);
}

/* What one sender, which stays at one port, last asked and was told. All zeros is a start. */
struct switch_link {
	uint64_t generation, addresses[2], ports;
	uint16_t taught_port; /* behind which the switch has learned an address from it, or 0 */
};

/* Rises after any change to where frames go. */
static ALWAYS_INLINE uint64_t switch_generation(struct session *session)
{
	return load_acquire(&session->fabric->generation) +
	       load_acquire(&session->fabric->steering.lessons);
}

void switch_ask(struct session *session, struct switch_link *link, uint16_t from,
		const union frame_key *key);

/* Learns the frame's source, and returns the ports that it reaches. */
static ALWAYS_INLINE uint64_t switch_send(struct session *session, struct switch_link *link,
					  uint16_t from, const union frame_key *key)
{
	if (unlikely(link->generation != switch_generation(session) ||
		     link->addresses[0] != key->words[0] || link->addresses[1] != key->words[1]))
		switch_ask(session, link, from, key);
	return link->ports;
}

/* The same without learning, for a frame that must not reach the `barred` ports. */
uint64_t switch_find_ports(struct session *session, uint16_t from, const union frame_key *key,
			   uint64_t barred);

/* The switch has no timers. It forgets a port's addresses when one who taught it leaves. */
void switch_leave(struct session *session, struct switch_link *link);
