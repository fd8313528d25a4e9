/* Delivery on one host: the thread that posts a request does the responder's work too. */
#pragma once

#include "hca/qp.h"

extern const struct transport local_connected; /* RC and UC */
extern const struct transport local_xrc;       /* both kinds */
extern const struct transport local_datagram;  /* UD */
extern const struct transport local_raw;
/* A DCI's oldest request goes to the queue pair's `address`, `dest_qp_num` and `dc_key`. */
extern const struct transport local_dc;

/* For a queue pair of that type, or NULL if the link has none. */
const struct transport *local_transport_for(const struct fabric *fabric, enum ibv_qp_type type);

/* Gives the status for a datagram that is too long or has a bad key, even if it reaches nobody. */
int local_datagram_check(const struct qp *qp, struct request *request);
