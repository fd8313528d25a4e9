/* A process has one address space, whose pages can move onto one arena only. */
#pragma once

#include "ipc/session.h"

/* The member that has that arena. NULL before pages_start(). */
extern struct session *pages_session;
