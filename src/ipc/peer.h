/* A member's handle on another member of the fabric, which may be itself. */
#pragma once

#include "ipc/explain.h"

/* Where an extent of the peer's is mapped here. */
struct peer_mapping {
	_Atomic uint32_t extent_id;
	_Atomic uint64_t delta; /* our address minus the peer's, plus 1; 0 if not mapped */
	void *base;
	size_t length;
};

struct peer {
	struct session *session; /* whose handle it is */
	struct arena *arena;
	struct member *member;
	uint64_t presence;
	uint32_t id;
	pid_t pid; /* as it sees that itself */
	bool is_self;
	int doorbell;

	/* A guess until it is first needed. It then holds while the peer's grant is the same. */
	_Atomic(enum copy_way) copy_way;
	_Atomic uint64_t way_grant;
	int memory_fd; /* once open it stays so, since a visit may be about to use it */
	bool has_memory_fd;

	_Atomic uint32_t references;
	uint32_t mapping_end;
	struct peer_mapping mappings[MAX_EXTENTS];
	struct arena own_view;
};

/* Takes a reference. Returns 0, -ESRCH if the member has left, or another negative errno. */
int peer_get(struct session *session, uint32_t member_id, struct peer **result);
/*
 * Makes the handle from the member's descriptors, in the order of enum member_fd. peer_get() asks
 * the manager for them.
 */
int peer_adopt(struct session *session, uint32_t member_id, struct message_fds *fds);
/* Makes the handle now if it can, so that traffic to the member needs no word with the manager. */
void peer_prepare(struct session *session, uint32_t member_id);
/* This process's handle on itself, which lasts. NULL if it cannot be made. */
struct peer *peer_self(struct session *session);
void peer_hold(struct peer *peer);
void peer_put(struct peer *peer);

/* Lets go of the members that have left, and of what the others have withdrawn. */
void peer_sweep(struct session *session);
void peer_unmap_withdrawn(struct peer *peer);

/* After a change of user. */
void peer_return_memory_fds(struct session *session);

enum copy_way peer_settle_way(struct peer *peer);

/* How to reach the peer's memory by address. */
static inline enum copy_way peer_copy_way(struct peer *peer)
{
	return likely(load_acquire(&peer->way_grant) == load_acquire(&peer->arena->header->grant))
		       ? load_relaxed(&peer->copy_way)
		       : peer_settle_way(peer);
}

/* After the way has failed: has it chosen again. */
void peer_doubt_way(struct peer *peer);

/* Whether process_vm_writev reaches it. Unlike peer_copy_way(), this asks for no descriptor. */
bool peer_has_process_vm(struct peer *peer);

/* Maps an extent, and returns its `delta`. */
uint64_t peer_map_extent(struct peer *peer, uint32_t extent_id);

bool member_is_present(struct session *session, uint32_t member_id);

/* Whether it is present, and is no zombie; see manager/zombie.h. */
bool member_is_alive(const struct member *member);

static ALWAYS_INLINE bool peer_is_present(const struct peer *peer)
{
	return load_relaxed(&peer->member->presence) == peer->presence;
}
