/* What the two ends of an iWARP connection offer each other, and agree on (RFC 5044, 6581). */
#pragma once

#include "manager/cm/cm.h"
#include "proto/mpa.h"

struct mpa_start mpa_make_request(const struct fabric *fabric,
				  const struct rdma_ucm_conn_param *param,
				  struct stream_terms *terms);

/* Whether we can serve a request at all. */
bool mpa_can_serve(const struct mpa_start *request);

/* `param` is NULL to reject. The reply has no private data yet. */
struct mpa_start mpa_make_reply(const struct fabric *fabric, const struct mpa_start *request,
				const struct rdma_ucm_conn_param *param,
				struct stream_terms *terms);

/* Returns false if the reply asks for what we did not offer. */
bool mpa_take_reply(const struct fabric *fabric, const struct mpa_start *reply,
		    struct stream_terms *terms);

/* The depths that a program may answer a request with. */
void mpa_describe_request(const struct fabric *fabric, const struct mpa_start *request,
			  struct rdma_ucm_conn_param *param);
