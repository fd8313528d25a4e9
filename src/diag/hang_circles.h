/* Processes that do nothing but wait for each other, or for one that has gone. */
#pragma once

#include "diag/hang_look.h"

/* Comes last. It also shows the others what this process waits for. */
void hang_find_circle(struct hang_look *look, bool has_sends);
