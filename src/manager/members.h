/* The manager's knowledge of each member: its descriptors, and what it leaves when it goes. */
#pragma once

#include "ipc/traffic.h"
#include "manager/member_table.h"

/* Takes over the descriptors on success. Returns 0 or a negative errno. */
int members_join(struct members *members, pid_t pid, struct message_fds *fds,
		 struct member_entry **result);

/* Frees all that the member held, and tells the others. */
void members_leave(struct members *members, struct member_entry *entry);

/* Wakes the members that see the device. */
void members_ring_users(const struct members *members, uint32_t device);

void members_ring_all(const struct members *members);

struct member_entry *members_find(const struct members *members, uint32_t member_id);
struct process members_describe(const struct member_entry *entry);

bool members_has_died(const struct members *members, const struct member_entry *entry);

/* By a signal or a debugger. */
bool members_is_stopped(const struct member_entry *entry);

/* Whether a visitor's thread is off its CPU, and not asleep inside a copy by system call. */
bool members_is_parked(const struct members *members, uint32_t visitor);

int members_share_file(struct member_entry *entry, uint32_t extent_id, int programs_fd);

/* Returns a descriptor that stays the member table's, or -ENOENT. */
int members_file(struct member_entry *entry, uint32_t extent_id);

/* For a member whose memory the manager may not open. */
int members_lend_memory(struct member_entry *entry, int memory_fd);

/* Returns a new descriptor of the owner's memory, or a negative errno if `asker` may have none. */
int members_open_memory(const struct member_entry *owner, const struct member_entry *asker);

/* Drops the file of `extent_id` unless that is 0, and has the member's borrowers look again. */
void members_recall(const struct members *members, struct member_entry *entry, uint32_t extent_id);

struct totals members_sum_totals(const struct members *members, struct totals_scope scope);
void members_sum_traffic(const struct members *members, struct port_traffic *sum);
