/*
 * A kernel interface on an adapter's port, for IPoIB and for a TAP alike. Each channel is a thread
 * with a TUN queue, a send queue and a work queue. The main thread follows the port and the kernel.
 */
#pragma once

#include "tools/nic/kernel.h"
#include "tools/nic/place.h"
#include "tools/nic/sender.h"

#include <pthread.h>

#define RSS_TABLE_LOG 7
#define CHANNEL_HASH_FIELDS (TOEPLITZ_FIELDS & ~(uint32_t)IBV_RX_HASH_INNER)

struct channel {
	uint32_t number;
	int queue;
	_Atomic uint64_t *counters;
	struct ibv_comp_channel *events;
	struct sender sender;
	struct ibv_cq *cq;
	struct ibv_wq *wq;
	struct ibv_mr *mr;	/* of the receive buffers */
	struct ibv_qp *steered; /* for the rules that lead to this channel alone */
};

/* What differs between the kinds of link. Only the first two are called by channels. */
struct link_ops {
	/* Posts the packet, or keeps a copy for later. */
	void (*send)(struct sender *sender, struct nic_packet *packet);
	/*
	 * Returns whether the packet is for the link itself, and not for the kernel. May be NULL.
	 */
	bool (*consume)(const struct nic_packet *packet, const struct ibv_wc *wc,
			_Atomic uint64_t *counters);

	/* With the lock held for writing. All but the first may be NULL. */
	void (*port_changed)(void);
	void (*kernel_changed)(void);
	void (*readable)(void);
	void (*tick)(void);
	bool (*is_settled)(void);
};

/* There is one in a process. */
struct nic {
	enum frame_link link;
	const struct link_ops *ops;
	int link_fd; /* for `readable`, or -1 */
	struct place place;
	struct interface *record;
	struct ibv_qp *underlay; /* whose number the other queue pairs have on the link */
	struct ibv_qp *spreader;
	struct channel channels[MAX_CHANNELS];
	_Atomic uint32_t max_packet; /* with its link header */

	pthread_rwlock_t lock; /* for `kernel`, the record's addresses and the link's own state */
	struct kernel kernel;
};

extern struct nic nic;

/* Takes in what has changed. Needs the lock. */
void nic_follow_kernel(void);

/* Lowers the interface's MTU if it is above what `max_packet` allows. Needs the lock. */
void nic_clamp_mtu(void);
