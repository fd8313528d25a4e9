/*
 * What an XRC receive queue pair does with a request's packets. The SRQ may be another process's,
 * so each becomes a request to its XRC SRQ's queue pair. These return as xrc_route_respond() does.
 */
#pragma once

#include "hca/inbound.h"
#include "proto/bth.h"

/* All that the first packet of a write, or a read, names. */
int xrc_check_range(struct qp *qp, const struct packet *packet);

/* `done` bytes of the message came before. A write's packet goes to `target`. */
int xrc_take_data(struct qp *qp, const struct packet *packet, uint32_t done, struct ibv_sge target);

int xrc_take_atomic(struct qp *qp, uint32_t srqn, const struct inbound_atomic *atomic,
		    uint64_t *original);

/* As inbound_open_read(). */
enum qp_error xrc_open_read(struct qp *qp, uint32_t srqn, struct ibv_sge range,
			    struct inbound_read *read);
