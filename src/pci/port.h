/* The function's port, of which the fabric's manager keeps the state. */
#pragma once

#include "pci/state.h"

/* Has the manager take on `settings.port`. What it refuses is told, but fails no command. */
void port_publish(struct function *function);

/* Whether it is active, and its driver has not turned it off. */
bool port_is_up(const struct function *function);

/* All that has crossed it. Returns 0 or a negative errno. */
int port_read_traffic(struct function *function, struct traffic *traffic);
