/* The umad and issm devices, as the stock libibumad and opensm use them. */
#pragma once

#include "util/util.h"

/* As open(2) returns. `number` counts the ports of the program's devices from 0. */
int mad_device_open(uint32_t number, bool is_issm, int flags);
