/*
 * The records in an arena. The owner writes a field unless its comment says that visitors do.
 * Before the owner changes or frees what visitors read, it closes the way to it and calls
 * visit_quiesce().
 */
#pragma once

#include "abi/figures.h"
#include "abi/watched.h"
#include "proto/mlx5_queues.h"

/* A receive WQE of a ConnectX has room for two more than the device offers. */
#define MAX_SGE 32
#define OFFERED_SGE 30

/* ---- Memory ---- */

#define EXTENT_BITS 10
#define MAX_EXTENTS (1U << EXTENT_BITS)

/* IDs stay below this, and so apart from keys. */
#define EXTENT_ID_END (1U << 30)

/*
 * No extent's ID. It marks memory that may be unmapped or protected, which the kernel must judge.
 */
#define EXTENT_UNPINNED 1U

/* A part of a file that peers can map; see mem/extent.h. Its ID is a serial above its slot. */
struct extent_record {
	_Atomic uint32_t id; /* 0 once no visit can use it any more */
	uint32_t in_arena;   /* else in a file of the program's, which the manager holds */
	_Atomic uint64_t start, end;
	uint64_t file_delta; /* file offset minus address */
};

/* Why a region's pages are mapped by peers, or are not. */
enum page_verdict {
	PAGES_MOVED,
	PAGES_SHARED_FILE,
	PAGES_COPY_MODE,
	PAGES_LOCAL_ONLY,
	PAGES_EMPTY,
	PAGES_STACK,
	PAGES_FILE,
	PAGES_NO_DESCRIPTOR,
	PAGES_PROTECTION,
	PAGES_NO_STOP,
	PAGES_KERNEL_USE,
	PAGES_ADVISED,
	PAGES_LIMIT,
	PAGES_UNKNOWN,
	PAGES_WITHDRAWN,
	PAGES_ON_DEMAND,
	PAGES_LATER,
	PAGES_NO_HOOKS,
	PAGES_VALGRIND,
	PAGE_VERDICTS
};

/* Those from KEY_CONTEXT on give no access. They let other processes find and list the object. */
enum key_kind {
	KEY_REGION,
	KEY_WINDOW_1,
	KEY_WINDOW_2,
	KEY_NULL,
	KEY_INDIRECT,
	KEY_DEVICE_MEMORY,
	KEY_CONTEXT,
	KEY_DOMAIN,
	KEY_CQ,
	KEY_SRQ,
};

/* A special key is valid, but is not one run of plain memory, so only key_resolve() accepts it. */
enum key_phase { KEY_FREE, KEY_VALID, KEY_SPECIAL };

/* What the program has done to a region's memory since it registered it. */
enum key_mark {
	KEY_IS_PROTECTED = 1 << 0, /* so that its owner cannot use it by its address */
	KEY_IS_LOST = 1 << 1,	   /* all of it has been unmapped */
	KEY_IS_WATCHED = 1 << 2,   /* a part may have been freed; see diag/accesses.h */
};

struct key_record {
	_Atomic uint64_t state;		/* key_state(); a visitor may invalidate it */
	uint64_t iova, length, address; /* an indirect key's address is that of its key_layout */
	uint32_t pd, access;
	uint32_t qpn; /* of a type 2 window, else 0 */
	_Atomic uint32_t extent;
	uint16_t device;
	uint8_t kind, verdict, tag_step;
	_Atomic uint8_t marks; /* enum key_mark */
	union {
		_Atomic uint64_t holes; /* see mem/holes.h */
		uint32_t users;		/* of a PD or a CQ, for listing */
		uint64_t file_offset; /* of device memory, whose `pd` is the descriptor of its file
				       */
	};
} CACHE_ALIGNED;

_Static_assert(sizeof(struct key_record) == CACHE_LINE, "a check reads one cache line");

static inline uint64_t key_state(uint32_t key, enum key_phase phase)
{
	return (uint64_t)phase << 32 | key;
}

static inline bool key_is_open(uint64_t state)
{
	return state >> 32 == KEY_VALID || state >> 32 == KEY_SPECIAL;
}

/* One range of an indirect key. A key of 0 stands for the owner's memory as it is. */
struct layout_entry {
	uint64_t end; /* the bytes up to and with this range */
	uint64_t address;
	uint32_t key;
	uint32_t stride; /* by which `address` goes on in each period of the layout */
};

enum guard_kind { GUARD_T10_CRC, GUARD_IP_CHECKSUM, GUARD_CRC32, GUARD_CRC32C };

/* Which tags, when they are all ones, exempt a block from its checks. */
enum dif_escape { ESCAPE_NEVER, ESCAPE_BY_APP_TAG, ESCAPE_BY_BOTH_TAGS };

/* The blocks of data on one side of a signature key. */
struct dif_domain {
	uint8_t bytes; /* after each block: DIF_BYTES, CRC_BYTES for a guard alone, or 0 */
	uint8_t guard, escape;
	bool counts_blocks, checks_ref_tag;
	uint16_t app_tag, app_tag_mask;
	uint32_t guard_seed, ref_tag;
};

#define CRC_BYTES 4
#define DIF_BYTES 8

/* The last two are a guest's, and lead to its physical addresses; see hca/translation.h. */
enum layout_kind { LAYOUT_RANGES, LAYOUT_PAGES, LAYOUT_PHYSICAL };

struct key_layout {
	uint8_t kind, log_page_size;
	bool outlasts_peers; /* they may not invalidate it */
	uint32_t count, max_entries;
	uint32_t block_bytes;	 /* 0 without a signature */
	uint32_t checks, copies; /* enum softhcadv_dif_field */
	uint64_t period;	 /* the bytes after which the ranges start over, or 0 */
	uint64_t error_cq;	 /* the offset of a cq_record that gets a CQE for an error, or 0 */
	struct dif_domain memory, wire;
	struct layout_entry protection; /* if it is apart from the data; else `end` is 0 */

	/* Visitors write these. */
	_Atomic uint64_t first_error; /* its block, above its field; 0 if there is none */
	uint32_t expected, actual;
	uint8_t tuple[DIF_BYTES]; /* that a message has brought only a part of */

	struct layout_entry entries[];
};

/* A layout of pages has their addresses in the place of its entries. */
static inline uint64_t *layout_pages(struct key_layout *layout)
{
	return (uint64_t *)(layout + 1);
}

#define MAX_DMA_MAPS 64

/* A part of a guest's physical memory, and where its owner has mapped that. */
struct dma_map {
	_Atomic uint64_t length; /* 0 if the place is free */
	uint64_t physical, address;
	uint32_t extent;
};

/* ---- Receive queues ---- */

struct receive_wqe {
	/* In a shared queue: its place in the ring, until a visitor puts claim_by() there. */
	_Atomic uint64_t claim;
	uint32_t num_sge;
	struct ibv_sge sges[];
};

static inline uint64_t claim_by(uint32_t qpn)
{
	return 1ULL << 63 | qpn;
}

/* Memory that holds a queue, by a key of the adapter's own. */
struct dma_place {
	uint64_t address;
	uint32_t key;
};

/* A receive queue in its program's memory; see hca/wqe_ring.h. */
struct wqe_ring {
	struct dma_place wqes, doorbell_record;
	uint32_t number;
	uint8_t log_stride;
	uint8_t first_segment;		     /* of a WQE's data segments */
	bool is_list;			     /* each WQE names the next */
	_Atomic uint64_t lock CACHE_ALIGNED; /* see visit_lock() */
};

/* As a `claim`: its completion has been written. */
#define CLAIM_COMPLETED UINT64_MAX

struct rq_record {
	/* 2^log_slots WQEs; in a shared queue, a ring of as many WQE numbers follows them. */
	_Atomic uint64_t block; /* 0 while the owner moves it */
	uint32_t log_slots, stride, max_sge, pd;
	uint32_t shared, srq_id;
	uint64_t tags;		 /* the offset of a tag_list, or 0 */
	uint64_t wqe_ring;	 /* its offset, or 0 */
	_Atomic uint64_t wanted; /* set by a visitor that sleeps until a receive is posted */
	_Atomic uint64_t limit;	 /* a visitor clears it as the limit is reached */
	_Atomic uint64_t posted CACHE_ALIGNED;
	_Atomic uint64_t taken CACHE_ALIGNED; /* see match.h and wqe_ring.h */
};

#define MAX_TAG_SGE 4

struct tag_record {
	_Atomic uint64_t claim; /* its serial number while it is listed; then claim_by(), or 0 */
	uint64_t tag, mask;
	uint32_t num_sge;
	struct ibv_sge sges[MAX_TAG_SGE];
};

struct tag_list {
	/* How many messages were unexpected, above the serial of the last tag that may match. */
	_Atomic uint64_t phase;
	_Atomic uint32_t end;
	struct tag_record tags[];
};

/* ---- Completion queues ---- */

struct cq_record {
	_Atomic uint64_t
		new_rings;	 /* a stack of completion ring offsets, which visitors push onto */
	_Atomic uint32_t arming; /* a serial number above enum cq_arming */
	_Atomic uint32_t capacity;
	uint32_t id, serial;
	bool has_channel, wants_times;
	uint8_t waiter_bit; /* of those who wait on its channel; see ipc/doorbell.h */
	uint64_t cqe_ring;  /* its offset, or 0 */
} CACHE_ALIGNED;

/* A CQE, and the word that changes with it. */
struct cqe_update {
	struct cqe cqe;
	uint64_t word, value;	/* the first is an offset in the arena, or 0 */
	struct dma_place place; /* of the CQE */
};

struct cqe_buffer {
	struct dma_place cqes;
	uint64_t first;		   /* the count of the CQEs before any that it has held */
	_Atomic uint32_t room_end; /* as a count of CQEs */
	uint8_t log_size, log_stride;
};

/* A CQ in its program's memory; see hca/cqe_ring.h. Whoever has the lock writes all of it. */
struct cqe_ring {
	_Atomic uint64_t lock; /* see visit_lock() */
	_Atomic uint64_t
		progress;	  /* the CQEs written, above a bit that says that `update` is due */
	_Atomic uint64_t resizes; /* its low bit chooses among `buffers` */
	_Atomic uint32_t solicited_end; /* as a count of CQEs */
	_Atomic uint32_t arming_rung;	/* the CQ's `arming` when a peer last rang for it */
	_Atomic uint8_t failure;	/* enum cqe_ring_failure */
	bool ignores_overrun;
	_Atomic bool is_moderated;
	uint32_t number;
	struct cqe_buffer buffers[2];
	struct dma_place doorbell_record;
	struct cqe_update update;
};

enum cq_arming { CQ_UNARMED, CQ_ARMED_SOLICITED, CQ_ARMED, CQ_ARMING_MASK = 3 };

enum cell_flags {
	CELL_WRITE = 1 << 0, /* an RDMA write with immediate data, not a send */
	CELL_IMMEDIATE = 1 << 1,
	CELL_INVALIDATE = 1 << 2,
	CELL_SOLICITED = 1 << 3,
	CELL_DATAGRAM = 1 << 4, /* its data follows, and runs on over further cells */
	CELL_FAILED = 1 << 5,	/* the receive gets the status in `immediate` */
	CELL_TAGGED = 1 << 6,	/* a tag_note follows */
};

#define CELL_PAYLOAD_BYTES 40
#define GRH_BYTES 40
#define MAX_DATAGRAM_BYTES (GRH_BYTES + 4096)
#define MAX_CELL_PAYLOAD (MAX_FRAME_BYTES + sizeof(struct datagram_trailer))

/* This follows a raw frame, or a datagram on InfiniBand, and counts in the cell's length. */
struct datagram_trailer {
	uint32_t flow_tag, hash;
	uint16_t cvlan, slid;
	uint8_t sl, path_bits;
	bool lacks_grh, checksum_ok, has_cvlan;
	uint8_t parts; /* enum frame_part */
};

/* The arrival of one message. */
struct cell {
	_Atomic uint32_t stamp; /* its position in the completion ring plus one, stored last */
	uint32_t qp_index;
	uint32_t length;
	uint32_t immediate; /* or the key that was invalidated */
	/* Which WQE of a shared queue it took. For a datagram, how many had been posted. */
	uint32_t receive;
	uint32_t source; /* enum cell_flags above the sender's QP number; for XRC, the receiver's */
	union {
		uint8_t payload[CELL_PAYLOAD_BYTES];
		uint64_t buffer; /* without one, a guess at where the message is */
	};
};

/* As a datagram's `receive`: it may take one that was posted after it was sent. */
#define ANY_RECEIVE 0
#define CELL_FLAGS_SHIFT 24

/* As a `qp_index`: the consumer has discarded the message. */
#define NO_QP_INDEX UINT32_MAX

static inline uint32_t cell_flags(const struct cell *cell)
{
	return cell->source >> CELL_FLAGS_SHIFT;
}

static inline uint8_t *cell_payload(const struct cell *cell)
{
	return (uint8_t *)cell + offsetof(struct cell, payload);
}

_Static_assert(sizeof(struct cell) == CACHE_LINE, "a small message is one cache line");

/*
 * A ring of cells from one process to one CQ. With a single producer it needs no lock that a
 * stopped process could hold. Spare cells after the ring let a payload run past its end. After
 * those, for a CQ that wants it, is the time at which each cell came.
 */
struct ring_record {
	uint64_t next; /* on the CQ's stack */
	uint32_t
		cell_count; /* reads as 0 once the CQ has given the completion ring's memory back */
	uint32_t producer_id;
	_Atomic uint32_t wanted; /* the producer's message count plus one, when it found no room */
	/* Cells consumed, above the message count at which the CQ is full. */
	_Atomic uint64_t credit CACHE_ALIGNED;
	struct cell cells[] __attribute__((aligned(2 * CACHE_LINE)));
};

static inline uint32_t cells_for(uint32_t payload_bytes)
{
	return (uint32_t)((offsetof(struct cell, payload) + payload_bytes + CACHE_LINE - 1) /
			  CACHE_LINE);
}

static inline uint32_t cell_datagram_bytes(const struct cell *cell)
{
	return cell_flags(cell) & CELL_DATAGRAM ? cell->length : 0;
}

static inline uint64_t *ring_times(struct ring_record *ring, uint32_t cell_count)
{
	return (uint64_t *)&ring->cells[cell_count + cells_for(MAX_CELL_PAYLOAD)];
}

static inline size_t ring_bytes(uint32_t cell_count)
{
	return sizeof(struct ring_record) + cell_count * sizeof(uint64_t) +
	       (size_t)(cell_count + cells_for(MAX_CELL_PAYLOAD)) * sizeof(struct cell);
}

/* ---- Queue pairs ---- */

/* What a responder found wrong with a request. Each puts the queue pair in the error state. */
enum qp_error {
	QP_ERROR_NONE,
	QP_ERROR_INVALID_REQUEST,
	QP_ERROR_ACCESS,
	QP_ERROR_RECEIVE_ACCESS, /* a write with immediate data, which had taken a receive */
	QP_ERROR_RECEIVE_LENGTH,
	QP_ERROR_RECEIVE_PROTECTION,
	QP_ERROR_FATAL,
	QP_ERROR_REPORTED, /* the owner has already completed a receive with the error */
};

/* The state word is one word, so that a visitor checks it all with one load. */
#define WORD_STATE 0x0fULL
#define WORD_CONTACTED 0x10ULL /* a visitor came while the state was RTR */
#define WORD_ERROR_SHIFT 8
#define WORD_ERROR (0xffULL << WORD_ERROR_SHIFT)
#define WORD_REARMING 0x20ULL /* with neither of these two, the path is "migrated" */
#define WORD_ARMED 0x40ULL
#define WORD_MOVED 0x80ULL	  /* a visitor has taken it to its alternate path */
#define WORD_NOT_MOVED 0x10000ULL /* a visitor asked for that, on another path */
#define WORD_WAY_UNIT 0x20000ULL  /* from here, a count of the changes to `ways` */
#define WORD_WAY_SERIAL (UINT32_MAX & ~(WORD_WAY_UNIT - 1))
#define WORD_INCARNATION_SHIFT 32 /* counts resets, and outlives the queue pair */

static inline enum ibv_qp_state word_state(uint64_t state_word)
{
	return (enum ibv_qp_state)(state_word & WORD_STATE);
}

static inline enum qp_error word_error(uint64_t state_word)
{
	return (enum qp_error)((state_word & WORD_ERROR) >> WORD_ERROR_SHIFT);
}

static inline uint32_t word_incarnation(uint64_t state_word)
{
	return (uint32_t)(state_word >> WORD_INCARNATION_SHIFT);
}

static inline bool word_receives(uint64_t state_word)
{
	return word_state(state_word) >= IBV_QPS_RTR && word_state(state_word) <= IBV_QPS_SQE &&
	       !word_error(state_word);
}

#define PSN_MASK 0xffffffU

/* How a peer's memory is reached where it is not mapped. The last is for moved pages only. */
enum copy_way { COPY_BY_OWNER, COPY_PROCESS_VM, COPY_PROC_MEM, COPY_ARENA };

/*
 * The type of the hidden queue pair through which an XRC SRQ is reached, and whose number it has.
 */
#define QPT_XRC_SRQ IBV_QPT_DRIVER
/* Between hosts, a DC target is reached as the only SRQ of an XRC domain. */
#define DC_DOMAIN (1U << 31)

static inline uint32_t dc_domain(uint32_t dct_number)
{
	return DC_DOMAIN | dct_number;
}

/* What a peer needs to know of a queue pair's path. */
struct qp_way {
	uint16_t port, dlid, pkey_index;
	uint8_t sl;
};

enum qp_trait {
	QP_HAS_RULES = 1 << 0, /* steering decides where its datagrams go */
	QP_STRIPS_VLAN = 1 << 1,
	QP_IS_WQ = 1 << 2,
	QP_IS_RSS = 1 << 3,
	QP_FORWARDS = 1 << 4, /* a hairpin's: its frames leave by `dest_qpn` */
	/* A guest's work queue: a CQE has its frame's sum, and a frame that is too long is dropped.
	 */
	QP_FEEDS_KERNEL = 1 << 5,
};

struct qp_record {
	_Atomic uint64_t
		state_word;   /* visitors add an error or WORD_CONTACTED by compare-and-swap */
	uint64_t rq, cq;      /* offsets of its receive queue and receive CQ */
	_Atomic uint32_t qpn; /* 0 if the record is free */
	uint32_t pd, dest_qpn, first_psn;
	_Atomic uint32_t access, qkey;
	uint16_t port, device;
	uint8_t type, has_srq, has_tags;
	_Atomic uint8_t min_rnr_timer, max_dest_rd_atomic, traits;
	uint32_t xrc_domain;

	/* The connected peer writes this line. */
	_Atomic uint64_t progress CACHE_ALIGNED; /* see qp_progress() */
	_Atomic uint32_t holding;		 /* the shared queue's WQE that it last claimed */

	_Atomic uint64_t left_held; /* the session, above a closed route's `held` */
	/* These are the owner's. */
	uint32_t user_index; /* for its CQEs */
	uint64_t dc_key;     /* a DCT's, or that which a DCI's oldest request has */
	uint32_t max_send_wr, max_recv_wr, first_send_psn;
	uint64_t xrc_share; /* an offset; see hca/xrc_target.c */

	/* For `softhca status` and the port counters. */
	struct traffic traffic CACHE_ALIGNED;
	_Atomic uint16_t remote_port; /* the other end of that traffic; 0 for datagrams */
	_Atomic uint8_t copy_way, path;
	_Atomic uint32_t peer_id;
	_Atomic uint64_t requests; /* that have succeeded */
	uint32_t run, remote_run;

	struct qp_way ways[2] CACHE_ALIGNED; /* on InfiniBand: the primary, and the alternate */
	_Atomic uint64_t retries, errors;
	union ibv_gid sgid, dgid; /* of a connection by RoCE packets */

} __attribute__((aligned(4 * CACHE_LINE)));

/*
 * The session is there so that a late store by a peer of an earlier one is ignored. The count is of
 * the receives that have been taken, or by packets the MSN.
 */
static inline uint64_t qp_progress(uint32_t session, uint32_t psn, uint64_t count)
{
	return 1ULL << 63 | (uint64_t)session << 48 | (uint64_t)(psn & PSN_MASK) << 24 |
	       (count & 0xffffff);
}

static inline bool qp_progress_is_of(uint64_t progress, uint32_t session)
{
	return progress >> 48 == ((session & 0xffff) | 0x8000);
}

static inline uint32_t qp_progress_psn(uint64_t progress)
{
	return (uint32_t)(progress >> 24) & PSN_MASK;
}

static inline uint32_t qp_progress_count(uint64_t progress)
{
	return progress & 0xffffff;
}

/* ---- The header ---- */

enum doorbell_kind { DOORBELL_QP, DOORBELL_CQ, DOORBELL_SRQ, DOORBELL_XRC, DOORBELL_KINDS };

#define DOORBELL_WORDS 64
#define DOORBELL_BITS (DOORBELL_WORDS * 64)

#define RECENT_ERRORS 8
#define LINE_BYTES (REASON_BYTES + 160)
#define ENDED_KEYS 256

/* The secrets by which a key names its record; see key_index(). */
struct key_cipher {
	uint32_t salt, factor;
};

/* The grant of mem/grant.h is a count of its changes. */
static inline bool grant_is_on(uint32_t grant)
{
	return grant % 2;
}

struct arena_header {
	struct key_cipher key_cipher;
	_Atomic uint32_t key_end, qp_end;
	uint64_t own_address, cookie; /* with which a peer tests that the PID is the owner's */
	bool has_process_vm;
	_Atomic uint32_t grant;
	_Atomic uint64_t frozen_start, frozen_end; /* pages on the move, which nobody may copy */

	/* Visitors write these. */
	_Atomic uint32_t
		shared_copy_from CACHE_ALIGNED; /* the index, plus one, of a visitor with one */
	_Atomic uint64_t ring_bytes CACHE_ALIGNED;
	_Atomic uint32_t copy_ways; /* a bit for each enum copy_way that a peer has settled on */
	_Atomic uint32_t owner_copy_wanted, memory_fds_lent;
	_Atomic uint32_t member_left, recalled;	      /* the manager sets these */
	_Atomic uint64_t borrowers[MAX_MEMBERS / 64]; /* who has had an extent or a descriptor */
	_Atomic uint64_t sharers[MAX_MEMBERS / 64];   /* with whom the owner shares a context */
	_Atomic uint64_t sleepers[MAX_MEMBERS / 64];  /* who waits for a receive or for room */
	struct {
		_Atomic uint64_t summary, words[DOORBELL_WORDS];
	} pending[DOORBELL_KINDS];

	/* The owner's threads that wait for a CQ's event, and their futex. */
	_Atomic uint32_t waiters, waiter_rings;

	struct extent_record extents[MAX_EXTENTS] CACHE_ALIGNED;
	_Atomic uint32_t dma_map_end;
	struct dma_map dma_maps[MAX_DMA_MAPS];

	struct inquiry inquiry CACHE_ALIGNED;
	struct watched watched;

	_Atomic uint32_t packet_reads; /* by which the manager sees that it takes packets in */
	_Atomic uint32_t error_count, ended_key_count;
	char errors[RECENT_ERRORS][LINE_BYTES];

	/*
	 * The latest regions to be deregistered, and by whom. A process that shares them may write
	 * it.
	 */
	struct ended_key {
		uint32_t key;
		struct process by;
	} ended_keys[ENDED_KEYS];
};
