/* The manager's knowledge of each member: its descriptors, and what it leaves when it goes. */
#pragma once

#include "ipc/control.h"
#include "ipc/traffic.h"
#include "util/list.h"

struct roster_entry {
	uint32_t id;
	pid_t pid;
	bool is_estate;
	struct message_fds fds; /* by enum member_fd */
	int memory_fd;		/* that it has lent, or -1 */
	struct arena arena;
	struct list files; /* of the program's that peers may map */
};

struct roster {
	struct fabric *fabric;
	uint32_t serial;
	struct roster_entry *entries[MAX_MEMBERS];
};

/* Takes over the descriptors on success. Returns 0 or a negative errno. */
int roster_join(struct roster *roster, pid_t pid, struct message_fds *fds,
		struct roster_entry **result);

/* Frees all that the member held, and tells the others. */
void roster_leave(struct roster *roster, struct roster_entry *entry);

/* Wakes the members that see the device. */
void roster_ring_users(const struct roster *roster, uint32_t device);

void roster_ring_all(const struct roster *roster);

struct roster_entry *roster_find(const struct roster *roster, uint32_t member_id);
struct process roster_describe(const struct roster_entry *entry);

/* By a signal or a debugger. */
bool roster_is_stopped(const struct roster_entry *entry);

/* Whether a visitor's thread is off its CPU, and not asleep inside a copy by system call. */
bool roster_is_parked(const struct roster *roster, uint32_t visitor);

int roster_share_file(struct roster_entry *entry, uint32_t extent_id, int programs_fd);

/* Returns a descriptor that stays the roster's, or -ENOENT. */
int roster_file(struct roster_entry *entry, uint32_t extent_id);

/* For a member whose memory the manager may not open. */
int roster_lend_memory(struct roster_entry *entry, int memory_fd);

/* Returns a new descriptor of the owner's memory, or a negative errno if `asker` may have none. */
int roster_open_memory(const struct roster_entry *owner, const struct roster_entry *asker);

/* Drops the file of `extent_id` unless that is 0, and has the member's borrowers look again. */
void roster_recall(const struct roster *roster, struct roster_entry *entry, uint32_t extent_id);

void roster_sum_traffic(const struct roster *roster, struct port_traffic *sum);
