/* The firmware's way in: a command's bytes, and those of its answer. Needs the adapter lock. */
#pragma once

#include "mlx5/command.h"

#define MAX_COMMAND_BYTES UINT16_MAX

struct mailbox {
	enum command_class class; /* that the command must be of */
	const void *in;
	void *out;
	size_t in_length, out_length;
	struct fw_object *object; /* to modify or query; or the one that has been made */
};

/*
 * Returns 0; -EREMOTEIO if the command has failed, with the status in the answer; or another
 * negative errno if it has not reached the firmware.
 */
int mailbox_execute(struct firmware *firmware, struct context *context, struct mailbox *mailbox);

/*
 * The same for a guest, which names its objects by number and has no handles. The buffers are as
 * command.h asks. An error is always -EREMOTEIO.
 */
int mailbox_execute_for_guest(struct command *command);
