#include "manager/ib/traps.h"

#include "util/os.h"

#define REPEAT_NS (250 * NS_PER_MS)
#define TRIES 8

enum notice_type { NOTICE_URGENT = 1, NOTICE_SECURITY = 2, NOTICE_INFORMATION = 4 };

struct trap {
	struct list node;
	uint32_t port, number, tries;
	uint64_t due_ns;
	uint8_t mad[MAD_BYTES];
};

/* A bad key's trap stands for all that come until it is over. */
static void rearm(struct management *management, uint32_t port, uint32_t number)
{
	if (number >= TRAP_BAD_M_KEY)
		subnet_end(management->subnet, port)->is_trapping[number - TRAP_BAD_M_KEY] = false;
}

static void drop(struct management *management, struct trap *trap)
{
	rearm(management, trap->port, trap->number);
	list_remove(&trap->node);
	free(trap);
}

/* Returns the notice to fill in, or NULL if there is nobody to tell. It replaces one like it. */
static uint8_t *raise_trap(struct management *management, uint32_t port, enum trap_number number,
			   enum notice_type type)
{
	const uint8_t *info = subnet_port(management->subnet, port)->info;
	struct trap *trap = NULL;

	if (management->builtin_port || !field_get(info, PORT_SM_LID)) {
		rearm(management, port, number);
		return NULL;
	}
	list_for_each(struct trap, other, &management->traps, node)
		if (other->port == port && other->number == number)
			trap = other;
	if (!trap) {
		if (!(trap = malloc(sizeof(*trap))))
			return NULL;
		list_append(&management->traps, &trap->node);
	}
	*trap = (struct trap){ trap->node, port, number };

	uint8_t *notice = trap->mad + SMP_DATA;

	mad_begin(trap->mad, CLASS_SMP, METHOD_TRAP, ATTRIBUTE_NOTICE);
	field_put(trap->mad, MAD_TID_OWN, ++management->tid);
	field_put(trap->mad, SMP_M_KEY, field_get64(info, PORT_M_KEY));
	field_put(notice, NOTICE_IS_GENERIC, 1);
	field_put(notice, NOTICE_TYPE, type);
	field_put(notice, NOTICE_PRODUCER,
		  field_get(subnet_node_of(management->subnet, port)->info, NODE_TYPE));
	field_put(notice, NOTICE_NUMBER, number);
	field_put(notice, NOTICE_ISSUER, field_get(info, PORT_LID));
	field_put(notice, number == TRAP_LINK_CHANGE ? NOTICE_SWITCH_LID : NOTICE_LID,
		  field_get(info, PORT_LID));
	return notice;
}

void traps_link_change(struct management *management, uint32_t port)
{
	raise_trap(management, port, TRAP_LINK_CHANGE, NOTICE_URGENT);
}

void traps_local_change(struct management *management, uint32_t port, bool of_description)
{
	uint8_t *notice = raise_trap(management, port, TRAP_LOCAL_CHANGE, NOTICE_INFORMATION);

	if (!notice)
		return;
	field_put(notice, NOTICE_CAPABILITIES,
		  subnet_get(management->subnet, port, PORT_CAPABILITIES));
	field_put(notice, NOTICE_CAPABILITIES_2,
		  subnet_get(management->subnet, port, PORT_CAPABILITIES_2));
	field_put(notice, NOTICE_HAS_OTHER_CHANGES, of_description);
	field_put(notice, NOTICE_DESCRIPTION_CHANGED, of_description);
}

void traps_bad_m_key(struct management *management, const struct mad_address *from,
		     const uint8_t *smp)
{
	struct subnet_end *end = subnet_end(management->subnet, from->port);
	uint8_t *notice;

	end->violations[VIOLATION_M_KEY]++;
	if (atomic_exchange(&end->is_trapping[VIOLATION_M_KEY], true) ||
	    !(notice = raise_trap(management, from->port, TRAP_BAD_M_KEY, NOTICE_SECURITY)))
		return;
	field_put(notice, NOTICE_LID, from->way.dlid);
	field_put(notice, NOTICE_DR_SLID, field_get(smp, SMP_DR_SLID));
	field_put(notice, NOTICE_METHOD, field_get(smp, MAD_METHOD));
	field_put(notice, NOTICE_ATTRIBUTE, field_get(smp, MAD_ATTRIBUTE));
	field_put(notice, NOTICE_MODIFIER, field_get(smp, MAD_MODIFIER));
	field_put(notice, NOTICE_M_KEY, field_get64(smp, SMP_M_KEY));
}

static void take_violation(struct management *management, struct violation *violation)
{
	uint32_t port = load_acquire(&violation->port);

	if (!port)
		return;

	uint8_t *notice =
		raise_trap(management, port,
			   violation->kind == VIOLATION_P_KEY ? TRAP_BAD_P_KEY : TRAP_BAD_Q_KEY,
			   NOTICE_SECURITY);

	if (notice) {
		field_put(notice, NOTICE_SECOND_LID, field_get(notice, NOTICE_ISSUER));
		field_put(notice, NOTICE_LID, violation->slid);
		field_put(notice, NOTICE_KEY, violation->key);
		field_put(notice, NOTICE_SL, violation->sl);
		field_put(notice, NOTICE_QPN, violation->source_qpn);
		field_put(notice, NOTICE_SECOND_QPN, violation->qpn);
	}
	store_release(&violation->port, 0);
}

bool traps_repress(struct management *management, uint32_t port, const uint8_t *smp)
{
	list_for_each(struct trap, trap, &management->traps, node) {
		if (trap->port != port ||
		    field_get64(trap->mad, MAD_TID) != field_get64(smp, MAD_TID))
			continue;
		drop(management, trap);
		return true;
	}
	return false;
}

uint64_t traps_advance(struct management *management)
{
	uint64_t deadline_ns = NEVER;

	for (size_t i = 0; management->subnet->violation_count && i < VIOLATION_SLOTS; i++)
		take_violation(management, &management->subnet->violations[i]);
	list_for_each(struct trap, trap, &management->traps, node) {
		struct mad_address sm = { trap->port, .way.lacks_grh = true };

		if (trap->due_ns <= management->now_ns && trap->tries++ == TRIES) {
			drop(management, trap);
			continue;
		}
		if (trap->due_ns <= management->now_ns) {
			sm.way.dlid =
				(uint16_t)subnet_get(management->subnet, trap->port, PORT_SM_LID);
			mad_transmit(management, &sm, trap->mad);
			trap->due_ns = management->now_ns + REPEAT_NS;
		}
		deadline_ns = min_u64(deadline_ns, trap->due_ns);
	}
	return deadline_ns;
}

void traps_forget(struct management *management)
{
	list_for_each(struct trap, trap, &management->traps, node)
		free(trap);
	list_init(&management->traps);
}
