/*
 * The CM IDs of this process that are on a device. The manager has all else about them, so this is
 * what is left to tell them from when it has gone.
 */
#pragma once

#include "manager/cm/cm.h"

/* These follow what the manager does. `channel` is any name for one. */
void cm_orphans_add(uint64_t channel, uint32_t id, uint64_t uid);
void cm_orphans_follow_event(uint64_t channel, const struct rdma_ucm_event_resp *event);
void cm_orphans_move(uint64_t channel, uint32_t id);

/* Returns how many events the ID has had, all of which rdma_destroy_id() waits for. */
uint32_t cm_orphans_remove(uint64_t channel, uint32_t id);

/* Gives DEVICE_REMOVAL, once for each ID of the channel. False when all have had it. */
bool cm_orphans_take_event(uint64_t channel, struct rdma_ucm_event_resp *event);
