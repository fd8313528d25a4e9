/*
 * Objects that other processes have imported outlive the process that made them. So a member that
 * dies among those who share its context stays as an estate: its keys and its mapped pages, without
 * queue pairs or a thread.
 */
#pragma once

#include "manager/members.h"

/* Whether a living member shares a context with it. */
bool estate_is_wanted(const struct roster *roster, const struct roster_entry *entry);

/* Makes a member that has died show as present again. */
void estate_open(struct fabric *fabric, struct roster_entry *entry);
