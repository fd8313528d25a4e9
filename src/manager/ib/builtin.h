/*
 * The subnet as it is with no subnet manager: LIDs, shortest routes that never change, and an
 * administrator that knows nodes, paths and multicast groups.
 */
#pragma once

#include "manager/ib/management.h"

/* As a path's packet lifetime: 4.096 us times 2 to this power. */
#define BUILTIN_LIFETIME 16

/* Returns 0 or a negative errno. */
int builtin_start(struct management *management);

/* Leaves the subnet as it is to a real manager. */
void builtin_retire(struct management *management);

/* Makes a port a full member of a partition. Returns 0, -ENOSPC, or -EPERM under a real manager. */
int builtin_add_pkey(struct management *management, uint32_t port, uint16_t pkey);

/* Fills in the SMInfo, if that is the built-in manager's port. */
bool builtin_describe(const struct management *management, uint32_t port, uint8_t *info);

/* builtin_routes.c. Returns 0 or -ENOMEM. */
int builtin_route(struct subnet *subnet);

/* builtin_sa.c */
void builtin_administer(struct mad_agent *agent, const struct mad_address *address,
			const uint8_t *mad, size_t length, int error);

/* builtin_groups.c. It changes the record into the group's, and returns an enum mad_status. */
int builtin_join(struct management *management, uint32_t port, uint8_t *record,
		 uint64_t components);
int builtin_leave(struct management *management, uint32_t port, uint8_t *record);
void builtin_leave_all(struct management *management, uint32_t port);
void builtin_forget_groups(struct management *management);

/* Steps through the groups' records. Start with NULL. */
const uint8_t *builtin_next_group(const struct management *management, const uint8_t *record);
