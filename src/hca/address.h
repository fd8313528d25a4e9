/* Address vectors and handles. */
#pragma once

#include "hca/pd.h"

struct ah {
	struct object object;
	struct pd *pd;
	struct address address;
};

/* Returns 0, -EINVAL, or -ENODATA for an empty GID entry. */
int address_resolve(const struct context *context, const struct ibv_ah_attr *attr,
		    struct address *address);

static inline bool address_leads_alike(const struct address *a, const struct address *b)
{
	return gid_equal(&a->dgid, &b->dgid) && a->dlid == b->dlid && a->sl == b->sl &&
	       a->lacks_grh == b->lacks_grh;
}

/* The 40 bytes that a datagram's receiver gets. For IPv4 the header is the last 20 of them. */
void address_write_grh(struct session *session, const struct address *address,
		       uint32_t payload_bytes, bool has_immediate, uint8_t grh[GRH_BYTES]);

/* The way back to a datagram's sender. Returns 0 or a negative errno. */
int address_from_completion(const struct context *context, uint8_t port_number,
			    const struct ibv_wc *wc, const struct ibv_grh *grh,
			    struct ibv_ah_attr *attr);

/* These need the adapter lock. */
int ah_init(struct ah *ah, struct pd *pd, const struct ibv_ah_attr *attr);
void ah_fini(struct ah *ah);
