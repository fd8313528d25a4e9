#include "front/verbs/destroy.h"

#include "diag/accesses.h"
#include "diag/injection_point.h"
#include "diag/lifetimes.h"
#include "diag/tracker.h"
#include "front/verbs/channel.h"
#include "front/verbs/events.h"
#include "hca/cq_setup.h"
#include "hca/multicast.h"
#include "hca/sharing.h"
#include "hca/srq_setup.h"

#define AS(type, pointer) container_of(pointer, struct type, object)

/* The key by which other processes import it, or 0. */
static uint32_t shared_key(struct object *object, bool *is_imported)
{
	*is_imported = false;
	if (object->kind == RESOURCE_PD) {
		*is_imported = AS(pd, object)->is_imported;
		return AS(pd, object)->handle;
	}
	if (object->kind == RESOURCE_MR) {
		*is_imported = !AS(mr, object)->record;
		return AS(mr, object)->key;
	}
	if (object->kind != RESOURCE_DM)
		return 0;
	*is_imported = !AS(dm, object)->memory;
	return AS(dm, object)->handle;
}

static int end_qp(struct qp *qp)
{
	if (!list_empty(&qp->groups))
		return refuse(-EBUSY, "QP %#x is still attached to a multicast group", qp->qpn);
	if (qp->type == IBV_QPT_XRC_RECV) {
		xrc_handle_fini(&qp_handle(qp)->xrc);
	} else if (qp->rss) {
		rss_qp_fini(qp);
	} else {
		injection_point_release(qp);
		qp_fini(qp);
	}
	return 0;
}

static void end_cq(struct cq *cq)
{
	struct ibv_comp_channel *channel = cq_handle(cq)->ibv.channel;

	if (channel) {
		channel_purge(cq);
		channel->refcnt--;
	}
	cq_fini(cq);
}

static int end_mr(struct mr *mr)
{
	int ret = mr->record && mr->record->kind == KEY_INDIRECT ? mkey_fini(mkey_of(mr))
								 : mr_fini(mr);

	if (debug_watches_memory())
		accesses_note_region_end(mr->object.hca);
	return ret;
}

static int end_hairpin(struct hairpin *hairpin)
{
	int ret = hairpin_fini(hairpin);

	if (!ret)
		events_purge(&hairpin->qp->object);
	return ret;
}

static int fini(struct object *object)
{
	switch (object->kind) {
	case RESOURCE_QP:
		return end_qp(AS(qp, object));
	case RESOURCE_MR:
		return end_mr(AS(mr, object));
	case RESOURCE_CQ:
		end_cq(AS(cq, object));
		return 0;
	case RESOURCE_SRQ:
		srq_fini(AS(srq, object));
		tracker_close(&AS(srq, object)->tracker);
		return 0;
	case RESOURCE_PD:
		return pd_fini(AS(pd, object)), 0;
	case RESOURCE_AH:
		return ah_fini(AS(ah, object)), 0;
	case RESOURCE_MW:
		return mw_fini(AS(mw, object)), 0;
	case RESOURCE_DM:
		return dm_fini(AS(dm, object)), 0;
	case RESOURCE_XRCD:
		return xrcd_fini(AS(xrcd, object)), 0;
	case RESOURCE_RULE:
		return rule_fini(AS(rule, object)), 0;
	case RESOURCE_COUNTERS:
		return rule_counters_fini(AS(rule_counters, object)), 0;
	case RESOURCE_RSS_TABLE:
		return rss_table_fini(AS(rss_table, object)), 0;
	case RESOURCE_HAIRPIN:
		return end_hairpin(AS(hairpin, object));
	default:
		return object_fini(object), 0;
	}
}

static int end_own(struct object *object)
{
	int ret = object_check_unused(object);

	if (!ret && !(ret = fini(object)))
		events_purge(object);
	return ret;
}

static void check_region_unused(const struct mr *mr)
{
	accesses_judge(mr->object.hca);
	if (debug_settings.checks && mr->record && mr->record->kind == KEY_REGION)
		tracker_take_memory(mr->record->address, mr->record->length, mr->key,
				    "deregistered");
}

int verbs_end(struct object *object)
{
	bool is_imported;

	if (object->kind == OBJECT_CHANNEL)
		return channel_fini(AS(channel, object));
	if (object_is_inherited(object))
		return 0;
	if (debug_watches_memory() && object->kind == RESOURCE_MR)
		check_region_unused(AS(mr, object));

	uint32_t key = shared_key(object, &is_imported);
	int ret = end_own(object);

	if (!ret && is_imported)
		sharing_revoke(&object->hca->session, key);
	return ret;
}

void verbs_free(struct object *object, bool may_wait)
{
	bool is_inherited = object_is_inherited(object);

	/* The child of a fork may still use an inherited domain. */
	if (is_inherited && (object->kind == RESOURCE_PD || object->kind == RESOURCE_TD))
		return;
	if (may_wait && !is_inherited && lifetimes_may_await_events(object))
		events_await_acknowledgement(object);
	if (debug_settings.checks)
		lifetimes_bury(object);
	else
		free(object->handle);
}

void verbs_unimport(struct object *object)
{
	bool is_imported;

	scoped_hca_lock(&process_hca);
	if (!object_is_inherited(object)) {
		uint32_t key = shared_key(object, &is_imported);

		if ((is_imported || !key_find(&process_session->arena, key)) && !end_own(object))
			verbs_free(object, false);
	}
}

/* The newest go first, as they may use older ones. An importer's handle leaves its object alone. */
static void destroy_all(struct context *context, const enum resource *kinds, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct list *objects = &context->objects[kinds[i]];

		for (struct list *node = objects->prev, *before; node != objects; node = before) {
			struct object *object = container_of(node, struct object, node);

			before = node->prev;
			if (object->is_hidden)
				continue;
			if (object->kind == RESOURCE_QP)
				multicast_detach_all(AS(qp, object));
			if (!end_own(object))
				verbs_free(object, false);
		}
	}
}

void verbs_destroy_private_objects(struct context *context)
{
	/* An RSS queue pair uses a table, which uses work queues. */
	static const enum resource kinds[] = { RESOURCE_RULE, RESOURCE_COUNTERS,  RESOURCE_HAIRPIN,
					       RESOURCE_QP,   RESOURCE_RSS_TABLE, RESOURCE_QP,
					       RESOURCE_SRQ,  RESOURCE_CQ,	  RESOURCE_MW,
					       RESOURCE_AH,   RESOURCE_XRCD };

	destroy_all(context, kinds, ARRAY_SIZE(kinds));
}

void verbs_destroy_shared_objects(struct context *context)
{
	static const enum resource kinds[] = { RESOURCE_MR, RESOURCE_DM, RESOURCE_PD, RESOURCE_TD };

	destroy_all(context, kinds, ARRAY_SIZE(kinds));
}
