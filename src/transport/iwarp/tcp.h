/*
 * iWARP queue pairs, joined to the streams that the manager has started. Where two programs of this
 * host share memory instead, their stream carries nothing, and only shows when the peer has gone.
 */
#pragma once

#include "hca/qp.h"

/* Needs the adapter lock. Takes over `fd`. Returns 0 or a negative errno. */
int iwarp_tcp_attach(struct hca *hca, int fd, const struct stream_terms *terms);

/* Needs the queue pair's lock. NULL unless it has been connected by iWARP. */
const struct stream_terms *iwarp_tcp_terms(const struct qp *qp);

/* Takes in all that has come for a queue pair whose stream has ended. Needs no lock. */
void iwarp_tcp_drain(struct hca *hca, uint32_t qpn);
