/* What the CM must know of the calling process and its network namespace, and cannot see. */
#pragma once

#include "manager/cm/cm.h"

/* These two return enum cm_hint, or a negative errno. */
int cm_host_check_source(const struct sockaddr_in6 *source);
int cm_host_check_ends(const struct rdma_ucm_resolve_ip *resolve);

/* Makes them the message's data. */
void cm_host_list_addresses(struct control_message *message);

/*
 * Only ARP can tell where a virtual machine's IPoIB address is. This has the interface ask, by an
 * empty datagram, and waits for the answer.
 */
void cm_host_find_guest(const struct fabric *fabric, const struct rdma_ucm_resolve_ip *resolve);
