/* Measures the adapter's queues. For the progress thread, with the adapter lock. */
#pragma once

#include "hca/qp.h"

struct figures {
	struct qp_figures *qps;
	struct cq_figures *cqs;
	uint32_t qp_end, cq_end;
	uint64_t changed_ns; /* when a request was last posted or completed */
};

/* Brings them up to date, in the arena too. Returns false without memory. */
bool figures_take(struct figures *figures, struct hca *hca, uint64_t now_ns);

/* Makes an array longer by zeroed items. Returns false without memory. */
bool figures_grow(void *array, uint32_t *end, uint32_t new_end, size_t size);
