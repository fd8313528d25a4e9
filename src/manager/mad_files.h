/* The manager's side of the umad and issm descriptors that programs have open. */
#pragma once

#include "manager/views.h"

#include <rdma/ib_user_mad.h>

struct mad_files {
	struct management *management;
	struct views *views;
	int epoll;
	struct table files;
};

/* Returns the program's end, or a negative errno: -EAGAIN if a subnet manager has the port. */
int mad_files_open(struct mad_files *files, struct view *view, uint16_t port_id, bool is_issm,
		   uint32_t *id);

/* Returns the agent's ID, or a negative errno. */
int mad_files_add_agent(struct mad_files *files, uint32_t id,
			const struct ib_user_mad_reg_req2 *request);
int mad_files_remove_agent(struct mad_files *files, uint32_t id, uint32_t agent_id);
