#include "hca/internal.h"

#include "hca/cq_setup.h"

/* It is made once, with a PD, and stays. */
struct cq *internal_cq(struct hca *hca, uint32_t device)
{
	struct internal_objects *internal = &hca->internal[device % MAX_DEVICES];
	struct context *context = context_internal(hca, device);

	if (!context || internal->cq)
		return internal->cq;

	struct {
		struct pd pd;
		struct cq cq;
	} *both = calloc(1, sizeof(*both));

	if (!both || cq_init(&both->cq, context, &(struct cq_spec){ 1 })) {
		free(both);
		return NULL;
	}
	pd_init(&both->pd, context); /* which cannot fail where the CQ's has not */
	*internal = (struct internal_objects){ context, &both->pd, &both->cq };
	return internal->cq;
}

struct pd *internal_pd(struct hca *hca, uint32_t device)
{
	return internal_cq(hca, device) ? hca->internal[device % MAX_DEVICES].pd : NULL;
}

int internal_qp_create(struct hca *hca, uint32_t device, struct qp_spec spec, struct qp **result)
{
	struct internal_objects *internal = &hca->internal[device % MAX_DEVICES];

	if (!internal_cq(hca, device))
		return refuse_memory("a queue pair");
	spec.pd = internal->pd;
	spec.send_cq = spec.recv_cq = internal->cq;
	return qp_create_hidden(internal->context, &spec, result);
}
