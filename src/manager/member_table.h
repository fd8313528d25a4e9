/* The manager's record of each member. */
#pragma once

#include "ipc/arena.h"
#include "ipc/control.h"
#include "util/list.h"

struct member_entry {
	uint32_t id;
	pid_t pid;
	bool is_zombie;
	struct message_fds fds; /* by enum member_fd */
	int memory_fd;		/* that it has lent, or -1 */
	struct arena arena;
	struct list files; /* of the program's that peers may map */
};

struct members {
	struct fabric *fabric;
	uint32_t serial;
	struct member_entry *entries[MAX_MEMBERS];
};
