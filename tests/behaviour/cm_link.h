/* Connecting queue pairs that exist already through librdmacm, as iWARP requires. */
#pragma once

#include "link.h"

/* Both sides call it. */
void cm_link_sides(struct side *side, struct link *link, const struct endpoint *peer);

/* Two queue pairs of this process. */
void cm_link_locally(struct ibv_qp *first, struct ibv_qp *second);
