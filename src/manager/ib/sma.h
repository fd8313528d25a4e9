/* The subnet management agent of every node (IBTA 14.2). */
#pragma once

#include "manager/ib/management.h"

/* Checks a Get's or a Set's M_Key. Returns false if it is to be dropped. */
bool sma_admits(struct management *management, const struct mad_address *address,
		const uint8_t *smp);

/* Carries it out, leaves the attribute in its place, and returns the status. */
int sma_answer(struct management *management, const struct mad_address *address, uint8_t *smp);

/* The NodeInfo as it is seen through an end port. */
void sma_describe_node(const struct subnet *subnet, uint32_t port, uint32_t entry, uint8_t *info);

/* Applies a Set of PortInfo, and returns the status. */
int sma_set_port_info(struct management *management, uint32_t port, const uint8_t *given);
