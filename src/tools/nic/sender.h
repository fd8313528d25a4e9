/* A send queue with one buffer, which takes the kernel's packets with their offloads. */
#pragma once

#include "proto/frame.h"

#include <infiniband/verbs.h>
#include <linux/virtio_net.h>

/* With the longest link header. */
#define MAX_PACKET_BYTES (64 * KIB + 64)

struct nic_packet {
	struct virtio_net_hdr offloads; /* whose offsets count from `bytes` */
	uint8_t *bytes;			/* from the link header on */
	uint32_t length;
	struct frame frame;
};

struct sender {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *buffer; /* has room for a virtio_net_hdr in front */
	bool is_busy;	 /* the buffer is in use */
	_Atomic uint64_t *counters;
};

/* Of a datagram. */
struct destination {
	struct ibv_ah *ah;
	uint32_t qpn, qkey;
};

/* Takes a queue pair to RTS, with these masks beside the states. Its keys are 0 at first. */
bool sender_start_qp(struct ibv_qp *qp, uint8_t port_number, int init_mask, int rts_mask);

/* `events` may be NULL. Returns false with errno set. */
bool sender_open(struct sender *sender, struct ibv_qp *underlay, struct ibv_comp_channel *events,
		 _Atomic uint64_t *counters);

/* The packet is in the buffer. One that is above `max_packet` and cannot be cut is dropped. */
void sender_post(struct sender *sender, struct nic_packet *packet, struct destination to,
		 uint32_t max_packet);

/* Returns whether the buffer is free. */
bool sender_poll(struct sender *sender);
