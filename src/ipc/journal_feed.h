/* A member's side of the fabric's journal. */
#pragma once

#include "abi/journal.h"
#include "ipc/session.h"

/* Asks the manager for it when it is new. Returns NULL if no command reads one. */
struct journal *journal_of(struct session *session);

void journal_add_finding(struct session *session, const struct finding_record *record);

/* Takes the descriptor that CONTROL_JOURNAL has given. Returns NULL if it cannot be mapped. */
struct journal *journal_map(struct message_fds *fds);
