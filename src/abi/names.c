#include "abi/names.h"

#include "abi/verb.h"
#include "util/util.h"

#define NAMED(constant) [constant] = #constant
#define VERB_NAME(name) #name,

const char *verb_name(enum verb verb)
{
	static const char *const names[] = { VERBS(VERB_NAME) GUEST_COMMANDS(VERB_NAME) };

	return names[verb % VERB_COUNT];
}

const char *status_name(unsigned status)
{
	static const char *const names[STATUS_COUNT] = { NAMED(IBV_WC_SUCCESS),
							 NAMED(IBV_WC_LOC_LEN_ERR),
							 NAMED(IBV_WC_LOC_QP_OP_ERR),
							 NAMED(IBV_WC_LOC_EEC_OP_ERR),
							 NAMED(IBV_WC_LOC_PROT_ERR),
							 NAMED(IBV_WC_WR_FLUSH_ERR),
							 NAMED(IBV_WC_MW_BIND_ERR),
							 NAMED(IBV_WC_BAD_RESP_ERR),
							 NAMED(IBV_WC_LOC_ACCESS_ERR),
							 NAMED(IBV_WC_REM_INV_REQ_ERR),
							 NAMED(IBV_WC_REM_ACCESS_ERR),
							 NAMED(IBV_WC_REM_OP_ERR),
							 NAMED(IBV_WC_RETRY_EXC_ERR),
							 NAMED(IBV_WC_RNR_RETRY_EXC_ERR),
							 NAMED(IBV_WC_LOC_RDD_VIOL_ERR),
							 NAMED(IBV_WC_REM_INV_RD_REQ_ERR),
							 NAMED(IBV_WC_REM_ABORT_ERR),
							 NAMED(IBV_WC_INV_EECN_ERR),
							 NAMED(IBV_WC_INV_EEC_STATE_ERR),
							 NAMED(IBV_WC_FATAL_ERR),
							 NAMED(IBV_WC_RESP_TIMEOUT_ERR),
							 NAMED(IBV_WC_GENERAL_ERR),
							 NAMED(IBV_WC_TM_ERR),
							 NAMED(IBV_WC_TM_RNDV_INCOMPLETE) };

	return status < STATUS_COUNT ? names[status] : "an unknown status";
}

const char *event_name(unsigned type)
{
	static const char *const names[EVENT_COUNT] = { NAMED(IBV_EVENT_CQ_ERR),
							NAMED(IBV_EVENT_QP_FATAL),
							NAMED(IBV_EVENT_QP_REQ_ERR),
							NAMED(IBV_EVENT_QP_ACCESS_ERR),
							NAMED(IBV_EVENT_COMM_EST),
							NAMED(IBV_EVENT_SQ_DRAINED),
							NAMED(IBV_EVENT_PATH_MIG),
							NAMED(IBV_EVENT_PATH_MIG_ERR),
							NAMED(IBV_EVENT_DEVICE_FATAL),
							NAMED(IBV_EVENT_PORT_ACTIVE),
							NAMED(IBV_EVENT_PORT_ERR),
							NAMED(IBV_EVENT_LID_CHANGE),
							NAMED(IBV_EVENT_PKEY_CHANGE),
							NAMED(IBV_EVENT_SM_CHANGE),
							NAMED(IBV_EVENT_SRQ_ERR),
							NAMED(IBV_EVENT_SRQ_LIMIT_REACHED),
							NAMED(IBV_EVENT_QP_LAST_WQE_REACHED),
							NAMED(IBV_EVENT_CLIENT_REREGISTER),
							NAMED(IBV_EVENT_GID_CHANGE),
							NAMED(IBV_EVENT_WQ_FATAL) };

	return type < EVENT_COUNT ? names[type] : "an unknown event";
}

struct flags_text flags_text(uint32_t flags, const char *prefix, const char *const *names,
			     size_t count)
{
	struct flags_text result = { "0" };
	size_t used = 0, size = sizeof(result.text);

	for (size_t bit = 0; bit < count && used < size; bit++)
		if (flags >> bit & 1)
			used += (size_t)snprintf(result.text + used, size - used, "%s%s%s",
						 used ? "|" : "", prefix, names[bit]);
	if (flags >> count && used < size)
		snprintf(result.text + used, size - used, "%s%#x", used ? "|" : "",
			 flags >> count << count);
	return result;
}

struct flags_text access_text(uint32_t access)
{
	static const char *const names[] = { "LOCAL_WRITE",   "REMOTE_WRITE", "REMOTE_READ",
					     "REMOTE_ATOMIC", "MW_BIND",      "ZERO_BASED",
					     "ON_DEMAND" };

	return flags_text(access % (1U << ARRAY_SIZE(names)), "IBV_ACCESS_", names,
			  ARRAY_SIZE(names));
}

const char *error_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "an unknown error";
}
