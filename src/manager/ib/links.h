/* Links going down and coming up. */
#pragma once

#include "manager/ib/management.h"

/* Brings up a link that is down, unless one of its ends prevents that. */
void link_start(struct management *management, uint32_t port);

/* Takes it down first, and so applies what has been enabled since. */
void link_restart(struct management *management, uint32_t port);

/* Pulls out the port's cable; or puts it back, and enables both of its ends. */
void link_cut(struct management *management, uint32_t port, bool is_cut);
