/* What a fabric is made with. */
#pragma once

#include "shm/fabric.h"

#define FABRIC_NAME_MAX 48

struct fabric_settings {
	char name[FABRIC_NAME_MAX + 1];
	uint32_t device_count, port_count;
	enum memory_mode memory_mode;
};

/* Fills in a zeroed segment: adapters, their addresses, and their limits. */
void settings_build_fabric(const struct fabric_settings *settings, struct fabric *fabric);
