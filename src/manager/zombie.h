/*
 * Objects that other processes have imported outlive the process that made them. So a member that
 * dies among those who share its context stays as a zombie: its keys and its mapped pages, without
 * queue pairs or a thread.
 */
#pragma once

#include "manager/member_table.h"

/* Whether a living member shares a context with it. */
bool zombie_is_wanted(const struct members *members, const struct member_entry *entry);

/* Makes a member that has died show as present again. */
void zombie_open(struct fabric *fabric, struct member_entry *entry);
