/* Frames, built without the library's help, and a queue pair that sends and receives them. */
#pragma once

#include "link.h"

#define FRAME_ROOM 9728
#define ETHER_DEPTH 64
#define NOBODY 0x020000000099
#define ALL_MACS 0xffffffffffff

/* A field left 0 has the default in its comment. */
struct recipe {
	uint64_t to, from; /* NOBODY; 02:00:00:00:00:01 */
	uint16_t vlan;
	const char *source, *destination; /* 10.0.0.1; 10.0.0.2 */
	bool is_tcp, lacks_checksums;
	uint8_t tcp_flags, tos;
	uint16_t source_port, port, id;
	uint32_t sequence;
	size_t payload;
	const uint8_t *data; /* a pattern from `sequence` */
	uint32_t vni;
	const struct recipe *inner; /* in a VXLAN tunnel */
};

/* On InfiniBand it is an IPoIB packet. */
struct built {
	size_t length, header_bytes;
	uint8_t bytes[FRAME_ROOM];
};

struct built build(struct recipe recipe);

/* A raw packet queue pair, or on InfiniBand a UD one, in RTS. */
struct ether {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_cq *send_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *memory; /* the receives' buffers, and then `outgoing` */
	uint8_t *outgoing;
	struct ibv_ah *ah; /* on InfiniBand, where it sends */
	uint32_t peer_qpn;
};

struct ether_shape {
	int device;
	uint32_t create_flags;
	bool lacks_receives;
};

struct ether ether_open(struct ether_shape shape);

/* Skips a test of checksums, TSO or flow tags where a plain UD queue pair has none. */
void needs_offloads(void);

/* Another queue pair with the same PD and CQs, and no receives. */
struct ibv_qp *ether_new_qp(const struct ether *ether, struct ibv_qp_init_attr_ex attr);

/* A sender on the second device for a receiver on the first, which has a rule for all. */
void ether_open_two(struct ether *sender, struct ether *receiver, struct ether_shape shape);

struct ibv_sge ether_buffer(const struct ether *ether, uint64_t number);
void ether_post_receive(const struct ether *ether, uint64_t number);

/* A signalled send of the first bytes of `outgoing`. */
struct ibv_send_wr ether_request(const struct ether *ether, struct ibv_sge *sge, size_t length);
enum ibv_wc_status ether_perform(const struct ether *ether, struct ibv_send_wr *wr);
void ether_send_bytes(const struct ether *ether, const void *bytes, size_t length, unsigned flags);
void ether_send(const struct ether *ether, struct recipe recipe);

struct got {
	struct ibv_wc wc;
	uint32_t tag;
	uint16_t cvlan;
	uint64_t time;
	const uint8_t *bytes; /* without a GRH */
	size_t length;
};

/* Neither posts the receive again. */
struct got ether_next(const struct ether *ether);
struct got ether_expect(const struct ether *ether, struct recipe recipe);

/* Takes all that has come, posts the receives again, and returns the count. */
int ether_drain(const struct ether *ether);

struct rule {
	struct ibv_flow_attr attr;
	uint8_t specs[512];
};

struct rule rule_of(enum ibv_flow_attr_type type, uint16_t priority);
void rule_add(struct rule *rule, const void *spec, uint16_t size);
#define RULE_ADD(rule, name, type, ...)                                        \
	rule_add(rule, &(struct ibv_flow_spec_##name){ type, 0, __VA_ARGS__ }, \
		 sizeof(struct ibv_flow_spec_##name))
struct ibv_flow *rule_apply(struct ibv_qp *qp, struct rule rule);

/* Of the first port of softhca0 or softhca1. */
unsigned long long port_counter(int device, const char *name);
