/* The command's own view of the fabric. Its verbs go through the library, like any program's. */
#pragma once

#include "ipc/session.h"

extern struct session nic_session;
