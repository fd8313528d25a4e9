/* The window of each destination: another host, or a process of this one. */
#pragma once

#include "transport/roce/window.h"

struct udp_windows {
	pthread_mutex_t mutex;
	struct list destinations;
};

void udp_windows_init(struct udp_windows *windows);

/* `member_id` is 0 for another host. Returns NULL if there is no memory. */
struct window *udp_windows_get(struct udp_windows *windows, const union ibv_gid *dgid,
			       uint32_t member_id, uint32_t mtu);
void udp_windows_put(struct udp_windows *windows, struct window *window);
