/* Starting commands on the hosts for `softhca on`. */
#pragma once

#include "tools/cluster/cluster.h"

/* Returns a descriptor that is readable when there is work, or -1 after reporting. */
int logins_open(const struct cluster *cluster);
void logins_serve(struct cluster *cluster);

/* A child of the first process has ended. */
void logins_note_end(const struct cluster *cluster, pid_t pid, int status);
