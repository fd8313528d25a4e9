/* QP0 and QP1, whose datagrams go by way of the fabric's manager. */
#pragma once

#include "pci/state.h"

extern const struct transport mads_transport;

/* When `mad_socket` is readable. */
void mads_receive(struct function *function);
