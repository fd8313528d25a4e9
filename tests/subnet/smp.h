/*
 * Tests of a subnet of one switch, with softhca0 on its ports 1 and 2 and softhca1 on 3 and 4. Each
 * has a fabric of its own. They manage it through libibmad, from softhca0's first port.
 */
#pragma once

#include "../behaviour/link.h"

#include <infiniband/mad.h>
#include <infiniband/umad.h>

struct attribute {
	uint8_t data[IB_SMP_DATA_SIZE];
};

struct ibmad_port *smp_port(void);
/* By directed route. Port 0 is the switch, and the others are what its ports lead to. */
ib_portid_t smp_route(int switch_port);
struct attribute smp_get(int switch_port, unsigned id, unsigned modifier);
void smp_put(int switch_port, unsigned id, unsigned modifier, struct attribute *attribute);
/* The PortInfo of an end port, as a Set that changes nothing would have it. */
struct attribute smp_port_info(int switch_port);
void smp_change_port(int switch_port, enum MAD_FIELDS field, uint32_t value);
/* Makes the switch send a LID out of a port. 255 is none. */
void smp_forward(uint16_t lid, uint8_t switch_port);
void smp_set_pkeys(int switch_port, uint16_t first, uint16_t second);

struct ibv_port_attr port_of(const struct link *link, uint8_t number);
/* Runs `softhca fault`. */
void fault(const char *what, const char *port);
/* Side A is on softhca0 and B on softhca1. Neither is connected yet. */
struct link link_across(const struct side *side, struct shape shape);
