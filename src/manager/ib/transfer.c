#include "manager/ib/transfer.h"

#include "util/os.h"

#define MAX_TRANSFERS 65536

struct transfer *transfer_create(struct management *management, struct mad_agent *agent,
				 const struct mad_address *address, const uint8_t *mad,
				 size_t length)
{
	struct transfer *transfer = malloc(sizeof(*transfer));
	size_t room = max_u64(length, MAD_BYTES);
	uint8_t *copy = calloc(1, room);

	if (!transfer || !copy || management->transfer_count == MAX_TRANSFERS) {
		free(transfer);
		free(copy);
		return NULL;
	}
	*transfer = (struct transfer){ .agent = agent,
				       .address = *address,
				       .due_ns = NEVER,
				       .mad = memcpy(copy, mad, length),
				       .length = length,
				       .room = room };
	list_append(&agent->transfers, &transfer->node);
	management->transfer_count++;
	return transfer;
}

void transfer_free(struct management *management, struct transfer *transfer)
{
	management->transfer_count--;
	list_remove(&transfer->node);
	free(transfer->mad);
	free(transfer);
}

void transfer_wait(struct management *management, struct transfer *transfer, uint64_t ms)
{
	transfer->due_ns = management->now_ns + ms * NS_PER_MS;
	management->transfers_due_ns = min_u64(management->transfers_due_ns, transfer->due_ns);
}

struct transfer *transfer_find(struct mad_agent *agent, enum transfer_state state,
			       const struct mad_address *address, const uint8_t *mad)
{
	/* The answer to the newest is the likeliest. */
	for (struct list *node = agent->transfers.prev; node != &agent->transfers;
	     node = node->prev) {
		struct transfer *transfer = container_of(node, struct transfer, node);

		if (transfer->state == state && transfer->address.port == address->port &&
		    field_get64(transfer->mad, MAD_TID) == field_get64(mad, MAD_TID) &&
		    field_get(transfer->mad, MAD_CLASS) == field_get(mad, MAD_CLASS) &&
		    (mad_is_smp(mad) || transfer->address.way.dlid == address->way.dlid))
			return transfer;
	}
	return NULL;
}

void transfer_sent(struct management *management, struct transfer *transfer)
{
	transfer->state = TRANSFER_WAITING;
	if (transfer->patience.timeout_ms)
		transfer_wait(management, transfer, transfer->patience.timeout_ms);
	else
		transfer_free(management, transfer);
}

void transfer_fail(struct management *management, struct transfer *transfer)
{
	struct mad_agent *agent = transfer->agent;
	struct mad_address address = transfer->address;
	uint8_t header[MAD_BYTES] = { 0 };

	memcpy(header, transfer->mad, MAD_HEADER_BYTES);
	transfer_free(management, transfer);
	agent->receive(agent, &address, header, MAD_HEADER_BYTES, ETIMEDOUT);
}
