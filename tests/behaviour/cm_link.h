/* librdmacm for queue pairs that exist already, as iWARP and a subnet's groups require. */
#pragma once

#include "link.h"

/* Both sides call it. */
void cm_link_sides(struct side *side, struct link *link, const struct endpoint *peer);

/* Two queue pairs of this process. */
void cm_link_locally(struct ibv_qp *first, struct ibv_qp *second);
/* The address of an IPv4 group. On a subnet, the port joins it for as long as this process runs. */
struct ibv_ah_attr cm_join_group(union ibv_gid group);
