/* Delivery on one host: the thread that posts a request does the responder's work too. */
#pragma once

#include "core/qp.h"

extern const struct transport local_connected; /* RC and UC */
extern const struct transport local_datagram;  /* UD */
