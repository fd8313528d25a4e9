#include "tools/cli/member_view.h"

#include "ipc/control.h"
#include "util/os.h"

bool member_view_open(struct member_view *view, const struct attachment *attachment,
		      uint32_t member_id)
{
	struct control_message message = { .code = CONTROL_MEMBER, .member_id = member_id };
	struct arena *arena = calloc(1, sizeof(*arena));
	struct message_fds fds = { 0 };

	if (arena && !control_call(attachment->socket, &message, NULL, &fds) &&
	    !arena_open(arena, message_take_fd(&fds, MEMBER_FD_ARENA)))
		*view = (struct member_view){ arena,
					      &attachment->fabric->members[member_slot(member_id)],
					      member_id, message.process,
					      message_take_fd(&fds, MEMBER_FD_DOORBELL) };
	else
		free(arena);
	message_close_fds(&fds);
	return view->arena;
}

void member_view_close(struct member_view *view)
{
	if (!view->arena)
		return;
	arena_close(view->arena);
	free(view->arena);
	os_close(&view->doorbell);
	view->arena = NULL;
}
