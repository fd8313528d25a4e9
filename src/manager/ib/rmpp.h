/* Messages of several datagrams (IBTA 13.6). */
#pragma once

#include "manager/ib/transfer.h"

enum rmpp_type { RMPP_DATA = 1, RMPP_ACK, RMPP_STOP, RMPP_ABORT };

/* Sends the segments that are not confirmed, as far as the window goes. */
void rmpp_send(struct management *management, struct transfer *transfer);

/* Takes an ACK, a STOP or an ABORT for a transfer that is sending. */
void rmpp_take_answer(struct management *management, struct transfer *transfer, const uint8_t *mad);

/* Takes a segment. Returns the transfer if that has made it whole, for the caller to free. */
struct transfer *rmpp_take_data(struct management *management, struct mad_agent *agent,
				const struct mad_address *address, const uint8_t *mad);
