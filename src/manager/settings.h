/* Making a fabric from its settings. */
#pragma once

#include "abi/fabric.h"

/*
 * Fills in a zeroed segment: adapters, their addresses, and their limits, if unset the profile's.
 */
void settings_build_fabric(const struct fabric_settings *settings, struct fabric *fabric);
