/*
 * The grant: this process's leave for peers to reach its memory by address. That cannot be confined
 * to a region, so it lasts only while a region needs it, and while the process has its first user.
 * Under Yama it lets the user's other processes trace this one. Peers that cannot use
 * process_vm_writev get a descriptor of /proc/PID/mem from the manager.
 */
#pragma once

#include "util/util.h"

/* These need claims_lock(). */
void grant_reset(void);
/* Returns when grant_serve() is due. */
uint64_t grant_count(int claims);

/* Ends a grant that has been idle. Returns when it is next due. */
uint64_t grant_serve(void);

/* Lets this process's descendants trace it, for a stop; or ends that. */
void grant_admit_helper(bool admits);

/* After the program has named a tracer, and after it has changed its user. */
void grant_name_tracer(void);
void grant_follow_user(void);

/* This needs no lock. */
void grant_note_tracer(unsigned long tracer);
