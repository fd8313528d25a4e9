#include "manager/ib/rmpp.h"

#define WINDOW 64
#define NO_RESPONSE_TIME 31

/* What Linux allows for an ACK, and for a whole message. */
#define ACK_TIMEOUT_MS 2000
#define TOTAL_TIMEOUT_MS 40000

enum rmpp_status { RMPP_NO_RESOURCES = 1, RMPP_BAD_SEGMENT = 120, RMPP_BAD_VERSION = 125 };

static size_t header_bytes(const uint8_t *mad)
{
	return mad_segment_header_bytes(field_get(mad, MAD_CLASS));
}

static size_t data_bytes(const struct transfer *transfer)
{
	return transfer->length - min_u64(transfer->length, header_bytes(transfer->mad));
}

static uint32_t segment_count(const struct transfer *transfer)
{
	size_t each = MAD_BYTES - header_bytes(transfer->mad);

	return (uint32_t)max_u64(1, (data_bytes(transfer) + each - 1) / each);
}

static void begin(uint8_t *mad, const uint8_t *like, enum rmpp_type type, uint32_t segment)
{
	memset(mad, 0, MAD_BYTES);
	memcpy(mad, like, header_bytes(like));
	memset(mad + MAD_HEADER_BYTES, 0, RMPP_PAYLOAD - MAD_HEADER_BYTES);
	field_put(mad, RMPP_VERSION, 1);
	field_put(mad, RMPP_TYPE, type);
	field_put(mad, RMPP_RESPONSE_TIME, NO_RESPONSE_TIME);
	field_put(mad, RMPP_IS_ACTIVE, 1);
	field_put(mad, RMPP_SEGMENT, segment);
}

static void send_segment(struct management *management, const struct transfer *transfer,
			 uint32_t number)
{
	size_t header = header_bytes(transfer->mad), each = MAD_BYTES - header;
	size_t offset = (number - 1) * each, length = min_u64(each, data_bytes(transfer) - offset);
	uint32_t count = segment_count(transfer);
	uint8_t mad[MAD_BYTES];

	begin(mad, transfer->mad, RMPP_DATA, number);
	memcpy(mad + header, transfer->mad + header + offset, length);
	field_put(mad, RMPP_IS_FIRST, number == 1);
	field_put(mad, RMPP_IS_LAST, number == count);
	/* The class's header counts as payload in each segment. */
	if (number == 1)
		field_put(mad, RMPP_LENGTH, data_bytes(transfer) + count * (header - RMPP_PAYLOAD));
	else if (number == count)
		field_put(mad, RMPP_LENGTH, length + header - RMPP_PAYLOAD);
	mad_transmit(management, &transfer->address, mad);
}

static void fill_window(struct management *management, struct transfer *transfer)
{
	while (transfer->sent < min_u64(transfer->window_end, segment_count(transfer)))
		send_segment(management, transfer, ++transfer->sent);
	transfer_wait(management, transfer,
		      transfer->patience.timeout_ms
			      ? min_u64(transfer->patience.timeout_ms, ACK_TIMEOUT_MS)
			      : ACK_TIMEOUT_MS);
}

void rmpp_send(struct management *management, struct transfer *transfer)
{
	if (transfer->state != TRANSFER_SENDING || !transfer->window_end) {
		transfer->confirmed = 0;
		transfer->window_end = 1;
	}
	transfer->state = TRANSFER_SENDING;
	transfer->sent = transfer->confirmed;
	fill_window(management, transfer);
}

void rmpp_take_answer(struct management *management, struct transfer *transfer, const uint8_t *mad)
{
	uint32_t segment = field_get(mad, RMPP_SEGMENT), window_end = field_get(mad, RMPP_LENGTH);

	if (field_get(mad, RMPP_TYPE) != RMPP_ACK || segment > segment_count(transfer) ||
	    window_end < segment) {
		transfer_fail(management, transfer);
		return;
	}
	if (segment < transfer->confirmed || window_end < transfer->window_end)
		return;
	transfer->confirmed = segment;
	transfer->sent = (uint32_t)max_u64(transfer->sent, segment);
	transfer->window_end = window_end;
	if (segment == segment_count(transfer))
		transfer_sent(management, transfer);
	else
		fill_window(management, transfer);
}

static void answer(struct management *management, const struct mad_address *address,
		   const uint8_t *data, const struct transfer *confirms, enum rmpp_status status)
{
	uint8_t mad[MAD_BYTES];

	begin(mad, data,
	      confirms			    ? RMPP_ACK
	      : status == RMPP_NO_RESOURCES ? RMPP_STOP
					    : RMPP_ABORT,
	      confirms ? confirms->confirmed : 0);
	field_put(mad, MAD_IS_RESPONSE, !field_get(data, MAD_IS_RESPONSE));
	field_put(mad, RMPP_LENGTH, confirms ? confirms->window_end : 0);
	field_put(mad, RMPP_STATUS, status);
	mad_transmit(management, address, mad);
}

static bool append(struct transfer *transfer, const uint8_t *mad)
{
	size_t header = header_bytes(mad), length = MAD_BYTES - header;
	size_t end = RMPP_PAYLOAD + (size_t)field_get(mad, RMPP_LENGTH);

	if (field_get(mad, RMPP_IS_LAST) && end >= header && end <= MAD_BYTES)
		length = end - header;
	if (transfer->length + length > transfer->room) {
		uint8_t *larger = transfer->room < MAX_MESSAGE_MAD_BYTES
					  ? realloc(transfer->mad, 2 * transfer->room)
					  : NULL;

		if (!larger)
			return false;
		transfer->mad = larger;
		transfer->room *= 2;
	}
	memcpy(transfer->mad + transfer->length, mad + header, length);
	transfer->length += length;
	transfer->confirmed++;
	return true;
}

struct transfer *rmpp_take_data(struct management *management, struct mad_agent *agent,
				const struct mad_address *address, const uint8_t *mad)
{
	struct transfer *transfer = transfer_find(agent, TRANSFER_RECEIVING, address, mad);
	uint32_t segment = field_get(mad, RMPP_SEGMENT);
	bool is_known = field_get(mad, RMPP_VERSION) == 1;

	if (!is_known || !segment || (segment == 1) != field_get(mad, RMPP_IS_FIRST)) {
		answer(management, address, mad, NULL,
		       is_known ? RMPP_BAD_SEGMENT : RMPP_BAD_VERSION);
		return NULL;
	}
	if (!transfer && segment == 1 &&
	    (transfer = transfer_create(management, agent, address, mad, header_bytes(mad)))) {
		transfer->state = TRANSFER_RECEIVING;
		transfer->window_end = 1;
		transfer_wait(management, transfer, TOTAL_TIMEOUT_MS);
	}
	if (!transfer || segment > transfer->confirmed + 1)
		return NULL;

	bool is_new = segment > transfer->confirmed;
	bool is_last = is_new && field_get(mad, RMPP_IS_LAST);

	if (is_new && !append(transfer, mad)) {
		answer(management, address, mad, NULL, RMPP_NO_RESOURCES);
		transfer_free(management, transfer);
		return NULL;
	}
	if (is_new && !is_last && segment < transfer->window_end)
		return NULL;
	transfer->window_end += is_new && !is_last ? WINDOW : 0;
	answer(management, address, mad, transfer, 0);
	return is_last ? transfer : NULL;
}
