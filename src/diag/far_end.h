/* The other end of a connection, wherever on this fabric it is, and by whatever path. */
#pragma once

#include "hca/qp.h"

struct far_end {
	struct peer *peer; /* NULL unless it has been found */
	struct qp_record *record;
	uint32_t qpn, index;
	bool has_gone; /* it was on this fabric */
};

/* Needs the queue pair's lock. */
uint32_t far_end_qpn(const struct qp *qp);

/* The same. Finds nothing for a queue pair that is not connected to just one other. */
struct far_end far_end_find(const struct qp *qp);
void far_end_put(struct far_end *end);

/* Such as "QP 0x800 of process 12 (server)". */
struct end_text {
	char text[80];
};

struct end_text far_end_text(const struct far_end *end, const struct qp *qp);
struct end_text process_text(const struct member *member);
