#include "pci/eq.h"

#include "hca/translation.h"
#include "ipc/explain.h"

#define EQC_AT 0x10
#define COUNTER_MASK 0xffffffU

enum {
	EQC_OI = FIELD(0xe, 1),
	EQC_ST = FIELD(0x14, 4),
	EQC_PAGE_OFFSET = FIELD(0x54, 6),
	EQC_LOG_EQ_SIZE = FIELD(0x63, 5),
	EQC_UAR_PAGE = FIELD(0x68, 24),
	EQC_INTR = FIELD(0xb4, 12),
	EQC_LOG_PAGE_SIZE = FIELD(0xc3, 5),
	EQC_CONSUMER_COUNTER = FIELD(0x148, 24),
	EQC_PRODUCER_COUNTER = FIELD(0x168, 24),
	IN_EVENT_BITMASK = FIELD(0x2c0, 64),
};

struct eq {
	struct fw_object object;
	uint64_t ring, events;
	uint32_t log_size, vector, produced, consumed;
	bool is_armed, ignores_overrun;
};

static struct eq *eq_in(struct fw_object *object)
{
	return container_of(object, struct eq, object);
}

static uint32_t count_unread(const struct eq *eq)
{
	return (eq->produced - eq->consumed) & COUNTER_MASK;
}

static void interrupt_if_due(struct eq *eq)
{
	struct function *function = function_of(eq->object.context);

	if (!eq->is_armed || !count_unread(eq))
		return;
	eq->is_armed = false;
	function->interrupt(function, eq->vector);
}

struct fw_object *eq_for_event(const struct function *function, enum eqe_type type)
{
	for (uint32_t number = 0; number < GUEST_EQS; number++) {
		struct fw_object *object = function->guest.eqs[number];

		if (object && eq_in(object)->events >> type & 1)
			return object;
	}
	return NULL;
}

/* Returns NULL, with the reason, if the next EQE has no place. */
static uint8_t *find_place(const struct eq *eq)
{
	struct span span = { eq->ring + eq->produced % (1U << eq->log_size) * sizeof(struct eqe),
			     sizeof(struct eqe) };

	if (count_unread(eq) >> eq->log_size && !eq->ignores_overrun)
		return refuse(NULL, "its consumer counter is %u EQEs behind", count_unread(eq));
	return translate(&eq->object.context->session->arena, eq->object.ring_key->mr.record,
			 &span) &&
			       span.length == sizeof(struct eqe)
		       ? to_pointer(span.address)
		       : refuse(NULL, "its pages are not in the guest's memory");
}

void eq_post(struct fw_object *object, const struct eqe *eqe)
{
	if (!object)
		return;

	struct eq *eq = eq_in(object);
	uint8_t *place = find_place(eq);

	if (!place) {
		tell(object->context->session, "EQ %#x loses an event", object->number);
		return;
	}
	memcpy(place, eqe, sizeof(*eqe) - 1);
	__atomic_store_n(place + sizeof(*eqe) - 1, eq->produced++ >> eq->log_size & 1,
			 __ATOMIC_RELEASE);
	interrupt_if_due(eq);
}

void eq_ring(struct function *function, uint32_t uar, uint32_t value, bool arms)
{
	struct fw_object *object = function->guest.eqs[value >> 24];

	if (!object || object->used[0]->number != uar)
		return;
	eq_in(object)->consumed = value & COUNTER_MASK;
	eq_in(object)->is_armed |= arms;
	interrupt_if_due(eq_in(object));
}

static int create_eq(struct command *command)
{
	struct eq *eq = eq_in(command->object);
	const uint8_t *eqc = command->in + EQC_AT;
	struct fw_object *uar = FIND(command, FW_UAR, eqc, EQC_UAR_PAGE);

	if (!uar)
		return refuse_as(-ENOENT);
	if ((eq->log_size = field_get(eqc, EQC_LOG_EQ_SIZE)) > MAX_LOG_EQ)
		return bad_field(eqc, EQC_LOG_EQ_SIZE, "above the limit of %u", MAX_LOG_EQ);
	if ((eq->vector = field_get(eqc, EQC_INTR)) >= FUNCTION_VECTORS)
		return bad_field(eqc, EQC_INTR, "and the function has %u vectors",
				 FUNCTION_VECTORS);
	if (!(eq->ring = command_list_ring(
		      command, (struct ring_fields){ eqc, EQC_LOG_PAGE_SIZE, EQC_PAGE_OFFSET },
		      sizeof(struct eqe) << eq->log_size)))
		return refuse_as(-ENOENT);
	fw_use(&eq->object, uar);
	eq->events = field_get64(command->in, IN_EVENT_BITMASK);
	eq->ignores_overrun = field_get(eqc, EQC_OI);
	return guest_give_number(&eq->object);
}

static int query_eq(struct command *command)
{
	enum { ARMED = 0x9, FIRED = 0xa };
	const struct eq *eq = eq_in(command->object);
	uint8_t *eqc = command->out + EQC_AT;

	field_put(eqc, EQC_OI, eq->ignores_overrun);
	field_put(eqc, EQC_ST, eq->is_armed ? ARMED : FIRED);
	field_put(eqc, EQC_LOG_EQ_SIZE, eq->log_size);
	field_put(eqc, EQC_UAR_PAGE, eq->object.used[0]->number);
	field_put(eqc, EQC_INTR, eq->vector);
	field_put(eqc, EQC_LOG_PAGE_SIZE,
		  eq->object.ring_key->layout->log_page_size - LOG_GUEST_PAGE);
	field_put(eqc, EQC_CONSUMER_COUNTER, eq->consumed);
	field_put(eqc, EQC_PRODUCER_COUNTER, eq->produced);
	field_put(command->out, IN_EVENT_BITMASK, eq->events);
	return 0;
}

const struct command_entry eq_commands[] = {
	{ 0x301, "CREATE_EQ", create_eq, IN_LIST_AT, COMMAND_CREATE, FW_EQ, sizeof(struct eq) },
	{ 0x303, "QUERY_EQ", query_eq, 0, COMMAND_QUERY, FW_EQ },
	{ 0 },
};
