/* Send queues whose oldest request does not move. */
#pragma once

#include "diag/hang_look.h"

/* Returns whether any request is under way, stuck or not. */
bool hang_find_sends(struct hang_look *look);
