/* The window of each destination: another host, or a process of this one. */
#pragma once

#include "transport/roce/window.h"

/* `member_id` is 0 for another host. Returns NULL if there is no memory. */
struct window *udp_windows_get(const union ibv_gid *dgid, uint32_t member_id, uint32_t mtu);
void udp_windows_put(struct window *window);

/* In the child of a fork. */
void udp_windows_forget(void);
