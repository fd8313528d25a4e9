/* A command's handle on a member of the fabric. */
#pragma once

#include "ipc/arena.h"
#include "tools/cli/attachment.h"

struct member_view {
	struct arena *arena; /* NULL unless it is open */
	const struct member *member;
	uint32_t id;
	struct process process;
	int doorbell;
};

/* Takes a zeroed view. Returns false if the member has left. */
bool member_view_open(struct member_view *view, const struct attachment *attachment,
		      uint32_t member_id);
void member_view_close(struct member_view *view);

static inline bool member_view_is_present(const struct member_view *view)
{
	return member_id_of(view->member) == view->id;
}
