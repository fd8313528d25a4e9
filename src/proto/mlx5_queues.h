/*
 * The entries of a ConnectX's queues, as they lie in a program's memory. Every number in them is
 * big-endian.
 */
#pragma once

#include "util/util.h"

#include <linux/types.h>

/* A send WQE is a run of segments, in whole basic blocks. */
#define SEGMENT_BYTES 16
#define BASIC_BLOCK_BYTES 64
#define MAX_WQE_BYTES 1008 /* 63 segments */

enum wqe_opcode {
	WQE_NOP = 0x00,
	WQE_SEND_INVALIDATE = 0x01,
	WQE_RDMA_WRITE = 0x08,
	WQE_RDMA_WRITE_IMMEDIATE = 0x09,
	WQE_SEND = 0x0a,
	WQE_SEND_IMMEDIATE = 0x0b,
	WQE_LSO = 0x0e,
	WQE_RDMA_READ = 0x10,
	WQE_COMPARE_SWAP = 0x11,
	WQE_FETCH_ADD = 0x12,
	WQE_MASKED_COMPARE_SWAP = 0x14,
	WQE_MASKED_FETCH_ADD = 0x15,
	WQE_SET_PSV = 0x20,
	WQE_UMR = 0x25,
	WQE_MMO = 0x2f,
};

enum wqe_flags {
	WQE_SOLICITED = 1 << 1,
	WQE_SIGNALLED = 1 << 3,
	WQE_FENCE = 1 << 7,
};

struct control_segment {
	uint8_t modifier, index[2], opcode;
	uint8_t qpn[3], segments;
	uint8_t signature, stream[2], flags;
	__be32 immediate;
};

/* In the length of a data segment: the bytes themselves follow it. */
#define SEGMENT_IS_INLINE (1U << 31)
/* As a key: it ends a receive's list. */
#define KEY_ENDS_LIST 0x100

struct data_segment {
	__be32 length, key;
	__be64 address;
};

/* The words of a queue pair's doorbell record, and of a CQ's. */
enum { RECORD_RECEIVES, RECORD_SENDS };
enum { RECORD_CONSUMED, RECORD_ARMED };

#define DOORBELL_RECORD_BYTES 8
#define CQ_INDEX_MASK 0xffffffU

enum cqe_opcode {
	CQE_REQUESTER,
	CQE_WRITE_IMMEDIATE,
	CQE_SEND,
	CQE_SEND_IMMEDIATE,
	CQE_SEND_INVALIDATE,
	CQE_RESIZE,
	CQE_SIGNATURE_ERROR = 12,
	CQE_REQUESTER_ERROR,
	CQE_RESPONDER_ERROR,
};

#define CQE_OPCODE_SHIFT 4
#define CQE_SOLICITED 0x02
/* In `source`, above the QP number. */
#define CQE_SL_SHIFT 24
#define CQE_GRH_SHIFT 28

enum cqe_checks { CQE_L2_OK = 1, CQE_L3_OK = 2, CQE_L4_OK = 4 };
enum cqe_headers {
	CQE_VLAN_STRIPPED = 0x01,
	CQE_IPV6 = 0x04,
	CQE_IPV4 = 0x08,
	CQE_TCP = 0x10,
	CQE_UDP = 0x20
};

enum cqe_hashed {
	CQE_HASH_IPV4 = 0x04,
	CQE_HASH_IPV6 = 0x08,
	CQE_HASH_TCP = 0x40,
	CQE_HASH_UDP = 0x80
};

/* A CQE of 128 bytes has this as its second half. */
struct cqe {
	union {
		struct {
			uint8_t reserved_0[12];
			__be32 hash;
			uint8_t hashed, path_bits, reserved_18[2];
			uint16_t sum; /* of what follows the link's header, in its byte order */
			__be16 slid;
			__be32 source;
			uint8_t checks, headers;
			__be16 vlan;
			__be32 user_index, immediate, application, length;
			union {
				__be64 time;
				struct {
					uint8_t reserved_48[7], syndrome;
				};
			};
		};
		struct {
			uint8_t reserved_0[16];
			__be32 expected_guard, actual_guard, expected_ref_tag, actual_ref_tag;
			__be16 syndrome;
			uint8_t type, is_in_memory;
			__be32 key;
			__be64 offset;
		} signature_error;
	};
	__be32 qpn; /* below a send's opcode; a frame has its flow tag here */
	__be16 wqe_counter;
	uint8_t signature;
	uint8_t opcode_and_owner; /* its low bit changes with each lap of the ring */
};

_Static_assert(sizeof(struct cqe) == 64, "a CQE has 64 bytes");
