/* What a Set of PortInfo may change (IBTA 14.2.5.6). */
#include "manager/ib/sma.h"

#define FAST_SPEEDS_OFF 30
#define NO_EVENT PORT_CHANGES

static const struct setting {
	uint32_t field;
	bool is_of_ends;
	enum port_change change;
	uint32_t most;	    /* if not 0, the field that bounds it; and then 0 changes nothing */
	uint32_t supported; /* if not 0, the mask that bounds it, in the same way */
} settings[] = {
	{ PORT_M_KEY, true, NO_EVENT },
	{ PORT_GID_PREFIX, true, CHANGE_GID },
	{ PORT_LID, true, CHANGE_LID },
	{ PORT_LMC, true, CHANGE_LID },
	{ PORT_SM_LID, true, CHANGE_SM },
	{ PORT_SM_SL, true, CHANGE_SM },
	{ PORT_M_KEY_LEASE_S, true, NO_EVENT },
	{ PORT_M_KEY_PROTECTION, true, NO_EVENT },
	{ PORT_INIT_REPLY, true, NO_EVENT },
	{ PORT_SUBNET_TIMEOUT, true, NO_EVENT },
	{ PORT_VL_HIGH_LIMIT, false, NO_EVENT },
	{ PORT_STALL_AND_LIFETIME, false, NO_EVENT },
	{ PORT_ERROR_THRESHOLDS, false, NO_EVENT },
	{ PORT_MTU, false, NO_EVENT, PORT_MTU_CAPABILITY },
	{ PORT_OPERATIONAL_VLS, false, NO_EVENT, PORT_VL_CAPABILITY },
	{ PORT_DOWN_STATE, false, NO_EVENT, PORT_DOWN_STATE },
	{ PORT_WIDTH_ENABLED, false, NO_EVENT, 0, PORT_WIDTH_SUPPORTED },
	{ PORT_SPEED_ENABLED, false, NO_EVENT, 0, PORT_SPEED_SUPPORTED },
	{ PORT_FAST_SPEED_ENABLED, false, NO_EVENT, 0, PORT_FAST_SPEED_SUPPORTED },
	{ PORT_FASTER_SPEED_ENABLED, false, NO_EVENT, 0, PORT_FASTER_SPEED_SUPPORTED },
};

/* Returns false for a value that the port cannot take. */
static bool apply(const struct setting *setting, uint8_t *info, const uint8_t *given)
{
	uint64_t value = field_get64(given, setting->field);

	if (!value && (setting->most || setting->supported))
		return true;
	if (setting->most && value > field_get(info, setting->most))
		return false;
	if (setting->field == PORT_FAST_SPEED_ENABLED && value == FAST_SPEEDS_OFF)
		value = 0;
	else if (setting->supported && !(value &= field_get(info, setting->supported)))
		return !field_get(info, setting->supported);
	field_put(info, setting->field, value);
	return true;
}

static bool apply_states(uint8_t *info, const uint8_t *given, bool has_link, bool *restarts)
{
	uint32_t state = field_get(given, PORT_STATE), old = field_get(info, PORT_STATE);
	uint32_t physical = field_get(given, PORT_PHYSICAL_STATE);

	*restarts = has_link && (state == IBV_PORT_DOWN || physical);
	if (physical > PHYSICAL_DISABLED || state == IBV_PORT_INIT || state > IBV_PORT_ACTIVE ||
	    (state >= IBV_PORT_ARMED && has_link && state != old && state != old + 1))
		return false;
	if (physical && has_link)
		field_put(info, PORT_PHYSICAL_STATE,
			  physical == PHYSICAL_DISABLED ? physical : PHYSICAL_POLLING);
	if (state >= IBV_PORT_ARMED)
		field_put(info, PORT_STATE, state);
	return true;
}

static void clear_violations(struct subnet_end *end, const uint8_t *given)
{
	static const uint32_t fields[] = { PORT_M_KEY_VIOLATIONS, PORT_P_KEY_VIOLATIONS,
					   PORT_Q_KEY_VIOLATIONS };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (!field_get(given, fields[i]))
			end->violations[i] = 0;
}

int sma_set_port_info(struct management *management, uint32_t index, const uint8_t *given)
{
	struct subnet_port *port = subnet_port(management->subnet, index);
	uint32_t changes = port->end ? field_get(given, PORT_REREGISTER) << CHANGE_REGISTRATION : 0;
	uint8_t info[sizeof(port->info)];
	bool restarts;

	memcpy(info, port->info, sizeof(info));
	for (const struct setting *each = settings; each < settings + ARRAY_SIZE(settings);
	     each++) {
		if ((port->end || !each->is_of_ends) && !apply(each, info, given))
			return STATUS_BAD_VALUE;
		if (field_get64(info, each->field) != field_get64(port->info, each->field))
			changes |= 1U << each->change;
	}
	if (!apply_states(info, given, port->number, &restarts) ||
	    field_get(info, PORT_LID) >= LID_MULTICAST ||
	    field_get(info, PORT_SM_LID) >= LID_MULTICAST)
		return STATUS_BAD_VALUE;
	if (port->end)
		clear_violations(subnet_end(management->subnet, index), given);
	if (changes || memcmp(port->info, info, sizeof(info)) != 0) {
		memcpy(port->info, info, sizeof(info));
		management_publish(management, index, changes % (1U << NO_EVENT));
	}
	management->restarting = restarts ? index : 0;
	return 0;
}
