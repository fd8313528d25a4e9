#include "manager/ib/agents.h"

#include "manager/ib/rmpp.h"
#include "util/os.h"

/* An agent's mark is a serial number above its own number. */
#define AGENT_BITS 16

static bool is_of_class(const struct mad_agent *agent, uint32_t class, uint32_t version,
			uint32_t oui)
{
	return agent->class == class && agent->class_version == version &&
	       (!mad_class_has_oui(class) || agent->oui == oui);
}

int agent_register(struct management *management, struct mad_agent *agent)
{
	if ((agent->class > CLASS_LAST_WITH_OUI && agent->class != CLASS_SMP_DIRECTED) ||
	    (mad_class_has_oui(agent->class) && !agent->oui) ||
	    (agent->has_rmpp && agent->class && !mad_segment_header_bytes(agent->class)))
		return -EINVAL;
	table_for_each(struct mad_agent, other, &management->agents)
		if (other->port == agent->port &&
		    is_of_class(other, agent->class, agent->class_version, agent->oui) &&
		    (other->methods[0] & agent->methods[0] ||
		     other->methods[1] & agent->methods[1]))
			return -EINVAL;

	int number = table_add(&management->agents, agent, 1U << AGENT_BITS);

	if (number < 0)
		return number;
	agent->number = (uint32_t)number;
	agent->tid = (management->tid++ % UINT16_MAX + 1) << AGENT_BITS | agent->number;
	list_init(&agent->transfers);
	return 0;
}

void agent_unregister(struct management *management, struct mad_agent *agent)
{
	list_for_each(struct transfer, transfer, &agent->transfers, node)
		transfer_free(management, transfer);
	table_remove(&management->agents, agent->number);
}

static void start(struct management *management, struct transfer *transfer)
{
	if (transfer->agent->has_rmpp && mad_is_segment(transfer->mad)) {
		rmpp_send(management, transfer);
	} else {
		mad_transmit(management, &transfer->address, transfer->mad);
		transfer_sent(management, transfer);
	}
}

void agent_send(struct management *management, struct mad_agent *agent,
		const struct mad_address *address, const uint8_t *mad, size_t length,
		struct mad_patience patience)
{
	struct transfer *transfer = transfer_create(management, agent, address, mad, length);

	if (!transfer) {
		agent->receive(agent, address, mad, MAD_HEADER_BYTES, ETIMEDOUT);
		return;
	}
	if (!mad_is_response(transfer->mad))
		field_put(transfer->mad, MAD_TID_AGENT, agent->tid);
	transfer->patience = patience;
	start(management, transfer);
}

/* An agent of the port's own comes before one that is everywhere. */
static struct mad_agent *find_agent(struct management *management, uint32_t port,
				    const uint8_t *mad)
{
	uint32_t mark = field_get(mad, MAD_TID_AGENT), method = field_get(mad, MAD_METHOD);
	struct mad_agent *found = NULL;

	if (mad_is_response(mad)) {
		found = table_get(&management->agents, mark % (1U << AGENT_BITS));
		return found && found->tid == mark && (!found->port || found->port == port) ? found
											    : NULL;
	}
	table_for_each(struct mad_agent, agent, &management->agents)
		if ((agent->port == port || (!agent->port && !found)) &&
		    bit_is_set(agent->methods, method) &&
		    is_of_class(agent, field_get(mad, MAD_CLASS), field_get(mad, MAD_CLASS_VERSION),
				field_get(mad, VENDOR_OUI)))
			found = agent;
	return found;
}

static void hand_over(struct management *management, struct mad_agent *agent,
		      const struct mad_address *address, const uint8_t *mad, size_t length)
{
	if (mad_is_response(mad)) {
		struct transfer *request = transfer_find(agent, TRANSFER_WAITING, address, mad);

		if (request || (request = transfer_find(agent, TRANSFER_SENDING, address, mad)))
			transfer_free(management, request);
		else if (agent->has_rmpp || !mad_is_segment(mad))
			return;
	}
	agent->receive(agent, address, mad, length, 0);
}

static bool take_rmpp_answer(struct management *management, const struct mad_address *address,
			     const uint8_t *mad)
{
	table_for_each(struct mad_agent, agent, &management->agents) {
		struct transfer *transfer = transfer_find(agent, TRANSFER_SENDING, address, mad);

		if (transfer &&
		    field_get(transfer->mad, MAD_IS_RESPONSE) != field_get(mad, MAD_IS_RESPONSE)) {
			rmpp_take_answer(management, transfer, mad);
			return true;
		}
	}
	return false;
}

bool agents_receive(struct management *management, const struct mad_address *address,
		    const uint8_t mad[MAD_BYTES])
{
	bool is_answer = mad_is_segment(mad) && field_get(mad, RMPP_TYPE) != RMPP_DATA;

	if (is_answer && take_rmpp_answer(management, address, mad))
		return true;

	struct mad_agent *agent = find_agent(management, address->port, mad);
	struct transfer *whole;

	if (!agent)
		return is_answer;
	if (!agent->has_rmpp || !mad_is_segment(mad)) {
		hand_over(management, agent, address, mad, MAD_BYTES);
	} else if (!is_answer && (whole = rmpp_take_data(management, agent, address, mad))) {
		hand_over(management, agent, address, whole->mad, whole->length);
		transfer_free(management, whole);
	}
	return true;
}

static void expire(struct management *management, struct transfer *transfer)
{
	if (transfer->state == TRANSFER_RECEIVING)
		transfer_free(management, transfer);
	else if (transfer->patience.retries--)
		start(management, transfer);
	else
		transfer_fail(management, transfer);
}

uint64_t agents_advance(struct management *management)
{
	if (!management->transfer_count)
		management->transfers_due_ns = NEVER;
	if (management->now_ns < management->transfers_due_ns)
		return management->transfers_due_ns;
	management->transfers_due_ns = NEVER;
	table_for_each(struct mad_agent, agent, &management->agents)
		list_for_each(struct transfer, transfer, &agent->transfers, node)
			if (transfer->due_ns <= management->now_ns)
				expire(management, transfer);
			else if (transfer->due_ns < management->transfers_due_ns)
				management->transfers_due_ns = transfer->due_ns;
	return management->transfers_due_ns;
}
