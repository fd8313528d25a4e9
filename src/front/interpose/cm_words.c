#include "front/interpose/cm_words.h"

#include "front/process.h"
#include "proto/cm_mad.h"

enum verb cm_words_verb(uint32_t command)
{
	/* The first verb is none of these, and so marks a gap. */
	static const enum verb verbs[] = {
		[RDMA_USER_CM_CMD_CREATE_ID] = VERB_rdma_create_id,
		[RDMA_USER_CM_CMD_DESTROY_ID] = VERB_rdma_destroy_id,
		[RDMA_USER_CM_CMD_BIND_IP] = VERB_rdma_bind_addr,
		[RDMA_USER_CM_CMD_RESOLVE_IP] = VERB_rdma_resolve_addr,
		[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = VERB_rdma_resolve_route,
		[RDMA_USER_CM_CMD_CONNECT] = VERB_rdma_connect,
		[RDMA_USER_CM_CMD_LISTEN] = VERB_rdma_listen,
		[RDMA_USER_CM_CMD_ACCEPT] = VERB_rdma_accept,
		[RDMA_USER_CM_CMD_REJECT] = VERB_rdma_reject,
		[RDMA_USER_CM_CMD_DISCONNECT] = VERB_rdma_disconnect,
		[RDMA_USER_CM_CMD_INIT_QP_ATTR] = VERB_rdma_init_qp_attr,
		[RDMA_USER_CM_CMD_GET_EVENT] = VERB_rdma_get_cm_event,
		[RDMA_USER_CM_CMD_SET_OPTION] = VERB_rdma_set_option,
		[RDMA_USER_CM_CMD_NOTIFY] = VERB_rdma_notify,
		[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = VERB_rdma_join_multicast,
		[RDMA_USER_CM_CMD_LEAVE_MCAST] = VERB_rdma_leave_multicast,
		[RDMA_USER_CM_CMD_MIGRATE_ID] = VERB_rdma_migrate_id,
		[CM_CMD_RESOLVE_IB_SERVICE] = VERB_rdma_resolve_addrinfo,
		[CM_CMD_WRITE_EVENT] = VERB_rdma_write_cm_event,
	};

	return command < ARRAY_SIZE(verbs) && verbs[command] ? verbs[command] : VERB_COUNT;
}

static const char *reason_of_reject(int32_t status)
{
	switch (status) {
	case REJ_INVALID_SERVICE:
		return "nothing listens on that address and port";
	case REJ_CONSUMER:
		return "the peer's program has rejected it, or has ended";
	case REJ_NO_RESOURCES:
		return "the listener has too many requests";
	case REJ_TIMEOUT:
		return "the peer has given up";
	case REJ_INVALID_TRANSPORT:
		return "the listener is for another type of queue pair";
	case REJ_INVALID_MTU:
		return "the peer's port has a smaller MTU";
	default:
		return "the peer has rejected it, for the reason of that number in IBTA 12.6.7.2";
	}
}

static const char *reason_of(const struct rdma_ucm_event_resp *event)
{
	int32_t status = (int32_t)event->status;

	if (event->event == CM_EVENT_DEVICE_REMOVAL)
		return status ? "the fabric's manager has gone" : "a fault has removed its device";
	if (event->event == CM_EVENT_ADDR_ERROR && !process_session->fabric->settings.netdev[0] &&
	    !process_session->subnet)
		return "the address is not this host's, and the fabric has no --netdev";
	if (status < 0)
		return strerror(-status);
	return event->event == CM_EVENT_REJECTED
		       ? reason_of_reject(status)
		       : "no such datagram service listens, or it has refused";
}

void cm_words_tell_event(const struct rdma_ucm_event_resp *event)
{
	static const char *const names[] = {
		[CM_EVENT_ADDR_ERROR] = "ADDR_ERROR",
		[CM_EVENT_ROUTE_ERROR] = "ROUTE_ERROR",
		[CM_EVENT_CONNECT_ERROR] = "CONNECT_ERROR",
		[CM_EVENT_UNREACHABLE] = "UNREACHABLE",
		[CM_EVENT_REJECTED] = "REJECTED",
		[CM_EVENT_DEVICE_REMOVAL] = "DEVICE_REMOVAL",
		[CM_EVENT_MULTICAST_ERROR] = "MULTICAST_ERROR",
	};

	if (event->event >= ARRAY_SIZE(names) || !names[event->event])
		return;
	explain("%s%s", reason_of(event),
		process_session->fabric->debug_flags &
				(DEBUG_FLAG_OF(INJECT_CM_REJECT) |
				 DEBUG_FLAG_OF(INJECT_CM_TIMEOUT) | DEBUG_LINK_CUT)
			? "; or a fault that was injected says so"
			: "");
	tell(process_session, "rdma_cm ID %u gets RDMA_CM_EVENT_%s with status %d", event->id,
	     names[event->event], (int)event->status);
}
