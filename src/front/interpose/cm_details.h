/*
 * What came with the last event, which answers librdmacm's next queries with no call to the
 * manager. It holds for a moment, and until the process gives any other command.
 */
#pragma once

#include "abi/control_message.h"
#include "manager/cm/cm.h"

/* Around each command that goes to the manager. `channel` is any name for one. */
uint64_t cm_details_before_command(void);
void cm_details_after_command(uint64_t before, uint64_t channel, struct control_message *reply);

/* Returns false if the manager must be asked. */
bool cm_details_answer(uint64_t channel, const struct cm_command *command,
		       struct control_message *reply);
