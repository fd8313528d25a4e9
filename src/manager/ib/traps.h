/* Traps, which an end port repeats until the subnet manager represses them (IBTA 14.3). */
#pragma once

#include "manager/ib/management.h"

void traps_link_change(struct management *management, uint32_t port);
void traps_local_change(struct management *management, uint32_t port, bool of_description);
void traps_bad_m_key(struct management *management, const struct mad_address *from,
		     const uint8_t *smp);

/* Returns whether the TrapRepress was for one of these. */
bool traps_repress(struct management *management, uint32_t port, const uint8_t *smp);

/* Also sends the traps for the violations that members have reported. */
uint64_t traps_advance(struct management *management);

void traps_forget(struct management *management);
