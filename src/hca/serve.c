#include "hca/serve.h"

#include "hca/cq_setup.h"
#include "hca/qp_setup.h"
#include "hca/qp_state.h"
#include "hca/watch.h"
#include "hca/xrc_handle.h"

uint64_t hca_serve(struct hca *hca)
{
	uint64_t deadline_ns = cq_serve_doorbells(hca);

	qp_serve_doorbells(hca);
	srq_serve_doorbells(hca);
	xrc_serve_doorbells(hca);
	if (atomic_exchange(&hca->session.arena.header->recalled, 0))
		peer_sweep(&hca->session);
	context_report_port_changes(hca);
	deadline_ns = min_u64(deadline_ns, qp_serve_failed_rings(hca));
	return min_u64(deadline_ns, watch_serve(hca));
}

void hca_sweep(struct hca *hca)
{
	cq_drop_departed_rings(hca);
	xrc_sweep(hca);
	qp_prune_all(hca);
}

void hca_lose_fabric(struct hca *hca)
{
	hca->session.lost = true;
	hca_for_each_context(context, hca) {
		explain("the fabric's manager has gone");
		context_raise_port(context, IBV_EVENT_DEVICE_FATAL, 0);
	}
	qp_fail_users_of(hca, NULL);
	hca_for_each_context(context, hca)
		hca->front->end(context);
}
