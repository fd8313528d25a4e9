/* The queues of the interface's channels. */
#pragma once

#include "tools/nic/nic.h"

/* Returns false after reporting. */
bool nic_make_queues(void);
