/* Delivery on one host: the thread that posts a request does the responder's work too. */
#pragma once

#include "hca/qp.h"

extern const struct transport local_connected; /* RC and UC */
extern const struct transport local_xrc;       /* both kinds */
extern const struct transport local_datagram;  /* UD */
extern const struct transport local_raw;

/* Gives the status for a datagram that is too long or has a bad key, even if it reaches nobody. */
int local_datagram_check(const struct qp *qp, struct request *request);
