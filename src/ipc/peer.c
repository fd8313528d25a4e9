#include "ipc/peer.h"

#include "util/lock.h"
#include "util/mapping.h"
#include "util/os.h"
#include "util/owned.h"

#include <linux/futex.h>

/* Leaves most of the 65,530 mappings that Linux allows a process to the program. */
#define MAPPING_BUDGET 16384

#define NO_GRANT UINT64_MAX

static bool shows_presence(uint64_t presence, uint32_t member_id)
{
	return presence >> 32 == member_id && presence & FUTEX_TID_MASK;
}

bool member_is_present(struct session *session, uint32_t member_id)
{
	struct member *member = &session->fabric->members[member_slot(member_id)];

	return shows_presence(load_acquire(&member->presence), member_id);
}

bool member_is_alive(const struct member *member)
{
	uint32_t thread = load_acquire(&member->presence) & FUTEX_TID_MASK;

	return thread && thread != FUTEX_TID_MASK;
}

static bool shares_pids(const struct peer *peer)
{
	return peer->member->pid_namespace == peer->session->member->pid_namespace;
}

static bool process_vm_reaches(const struct peer *peer)
{
	const struct arena_header *header = peer->arena->header;
	uint64_t cookie = 0;
	struct iovec local = { &cookie, sizeof(cookie) };
	struct iovec remote = { to_pointer(header->own_address +
					   offsetof(struct arena_header, cookie)),
				sizeof(cookie) };

	return shares_pids(peer) &&
	       sys_call(SYS_process_vm_readv, peer->pid, &local, 1, &remote, 1, 0) ==
		       sizeof(cookie) &&
	       cookie == header->cookie &&
	       sys_call(SYS_process_vm_writev, peer->pid, &local, 1, &remote, 1, 0) ==
		       sizeof(cookie);
}

static void unmap(struct peer *peer, struct peer_mapping *mapping)
{
	store_relaxed(&mapping->extent_id, 0);
	if (!mapping->base)
		return;
	sys_call(SYS_munmap, mapping->base, mapping->length);
	mapping->base = NULL;
	peer->session->peers.mapping_count--;
}

static void note_borrowing(struct peer *peer)
{
	uint32_t slot = member_slot(peer->session->id);

	bit_set(peer->arena->header->borrowers, slot);
}

/* A copy of the doorbell takes its place, on which a copy fails. */
static void return_memory_fd(struct peer *peer)
{
	if (!peer->has_memory_fd)
		return;
	peer_doubt_way(peer);
	sys_call(SYS_dup3, peer->doorbell, peer->memory_fd, O_CLOEXEC);
	peer->has_memory_fd = false;
	peer->arena->header->memory_fds_lent--;
}

static bool borrow_memory_fd(struct peer *peer)
{
	struct message_fds fds;

	/* Before the manager looks at the grant, so that its end finds us counted. */
	note_borrowing(peer);
	peer->arena->header->memory_fds_lent++;
	peer->has_memory_fd =
		!session_call(peer->session,
			      CONTROL_REQUEST(CONTROL_MEMORY_GET, .member_id = peer->id), NULL,
			      &fds) &&
		fds.count;
	if (!peer->has_memory_fd) {
		peer->arena->header->memory_fds_lent--;
		return false;
	}
	if (peer->memory_fd < 0)
		peer->memory_fd = owned_hide(message_take_fd(&fds, 0));
	else
		sys_call(SYS_dup3, fds.fd[0], peer->memory_fd, O_CLOEXEC);
	message_close_fds(&fds);
	return true;
}

COLD enum copy_way peer_settle_way(struct peer *peer)
{
	struct arena_header *header = peer->arena->header;
	enum copy_way way = COPY_BY_OWNER;

	scoped_mutex(&peer->session->peers.mutex);

	uint32_t grant = header->grant;

	return_memory_fd(peer);
	if (process_vm_reaches(peer))
		way = COPY_PROCESS_VM;
	else if (grant_is_on(grant) && !peer->session->has_other_user && borrow_memory_fd(peer))
		way = COPY_PROC_MEM;
	atomic_fetch_or(&header->copy_ways, 1U << way);
	store_relaxed(&peer->copy_way, way);
	store_release(&peer->way_grant, grant);
	return way;
}

void peer_doubt_way(struct peer *peer)
{
	store_relaxed(&peer->way_grant, NO_GRANT);
}

bool peer_has_process_vm(struct peer *peer)
{
	if (load_acquire(&peer->way_grant) != load_acquire(&peer->arena->header->grant) &&
	    !process_vm_reaches(peer))
		return false;
	return peer_copy_way(peer) == COPY_PROCESS_VM;
}

void peer_return_memory_fds(struct session *session)
{
	scoped_mutex(&session->peers.mutex);
	for (unsigned slot = 0; slot < MAX_MEMBERS; slot++) {
		if (!session->peers.by_slot[slot])
			continue;
		return_memory_fd(session->peers.by_slot[slot]);
		peer_doubt_way(session->peers.by_slot[slot]);
	}
}

static void peer_destroy(struct peer *peer)
{
	for (unsigned i = 0; i < peer->mapping_end; i++)
		unmap(peer, &peer->mappings[i]);
	if (peer->own_view.header)
		arena_close(&peer->own_view);
	os_close(&peer->doorbell);
	os_close(&peer->memory_fd);
	munmap(peer, sizeof(*peer));
}

int peer_adopt(struct session *session, uint32_t member_id, struct message_fds *fds)
{
	struct member *member = &session->fabric->members[member_slot(member_id)];
	uint64_t presence = load_acquire(&member->presence);
	int ret = 0;

	if (!shows_presence(presence, member_id))
		return -ESRCH;

	/* Most of it is tables that stay untouched, which calloc() would make resident. */
	struct peer *peer =
		mmap(NULL, sizeof(*peer), READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (peer == MAP_FAILED)
		return -ENOMEM;
	peer->session = peer->own_view.session = session;
	peer->member = member;
	peer->presence = presence;
	peer->id = member_id;
	peer->pid = member->own_pid;
	peer->is_self = member_id == session->id;
	peer->arena = peer->is_self ? &session->arena : &peer->own_view;
	peer->references = 1;
	peer->doorbell = owned_hide(message_take_fd(fds, MEMBER_FD_DOORBELL));
	peer->memory_fd = -1;
	peer->way_grant = NO_GRANT;
	if (!peer->is_self)
		ret = arena_open(peer->arena, owned_hide(message_take_fd(fds, MEMBER_FD_ARENA)));
	if (ret) {
		peer_destroy(peer);
		return ret;
	}

	const struct arena_header *own = session->arena.header, *theirs = peer->arena->header;

	peer->copy_way = own->has_process_vm && theirs->has_process_vm && shares_pids(peer)
				 ? COPY_PROCESS_VM
				 : COPY_PROC_MEM;
	atomic_fetch_or(&peer->arena->header->copy_ways, 1U << peer->copy_way);
	atomic_exchange(&member->visited, 1); /* a full fence, which visit_quiesce() relies on */
	session->peers.by_slot[member_slot(member_id)] = peer;
	return 0;
}

static int peer_create(struct session *session, uint32_t member_id)
{
	struct message_fds fds = { 0 };
	int ret = member_is_present(session, member_id)
			  ? session_call(session,
					 CONTROL_REQUEST(CONTROL_MEMBER, .member_id = member_id),
					 NULL, &fds)
			  : -ESRCH;

	if (!ret)
		ret = peer_adopt(session, member_id, &fds);
	message_close_fds(&fds);
	return ret;
}

static void drop_if_gone(struct peer **place)
{
	if (*place && !peer_is_present(*place)) {
		peer_put(*place);
		*place = NULL;
	}
}

int peer_get(struct session *session, uint32_t member_id, struct peer **result)
{
	struct peer **place = &session->peers.by_slot[member_slot(member_id)];
	int ret = 0;

	scoped_mutex(&session->peers.mutex);
	drop_if_gone(place);
	if (!*place)
		ret = peer_create(session, member_id);
	else if ((*place)->id != member_id)
		ret = -ESRCH;
	if (!ret) {
		*result = *place;
		peer_hold(*place);
	}
	return ret;
}

void peer_prepare(struct session *session, uint32_t member_id)
{
	struct peer *peer;

	if (!member_id || peer_get(session, member_id, &peer))
		return;
	if (!peer->is_self && grant_is_on(peer->arena->header->grant))
		peer_copy_way(peer);
	peer_put(peer);
}

struct peer *peer_self(struct session *session)
{
	struct peer *found = load_acquire(&session->peers.self);

	if (!found && !peer_get(session, session->id, &found))
		store_release(&session->peers.self, found);
	return found;
}

void peer_hold(struct peer *peer)
{
	peer->references++;
}

void peer_put(struct peer *peer)
{
	assert(peer->references);
	if (--peer->references == 0)
		peer_destroy(peer);
}

/* A mapping would keep a file's pages alive after the program has closed it. */
static void unmap_withdrawn(struct peer *peer)
{
	for (uint32_t i = 0; i < peer->mapping_end; i++)
		if (load_relaxed(&peer->mappings[i].extent_id) !=
		    load_acquire(&peer->arena->header->extents[i].id))
			unmap(peer, &peer->mappings[i]);
}

void peer_unmap_withdrawn(struct peer *peer)
{
	scoped_mutex(&peer->session->peers.mutex);
	unmap_withdrawn(peer);
}

void peer_sweep(struct session *session)
{
	scoped_mutex(&session->peers.mutex);
	for (unsigned slot = 0; slot < MAX_MEMBERS; slot++) {
		drop_if_gone(&session->peers.by_slot[slot]);
		if (!session->peers.by_slot[slot])
			continue;
		unmap_withdrawn(session->peers.by_slot[slot]);
		if (session->peers.by_slot[slot]->way_grant !=
		    session->peers.by_slot[slot]->arena->header->grant)
			return_memory_fd(session->peers.by_slot[slot]);
	}
}

static void *map_program_file(struct peer *peer, uint32_t extent_id, uint64_t offset, size_t length)
{
	struct flock any_lock = { .l_type = F_WRLCK };
	struct message_fds fds;

	if (session_call(peer->session,
			 CONTROL_REQUEST(CONTROL_FILE_GET, .file = { peer->id, extent_id }), NULL,
			 &fds) ||
	    !fds.count)
		return NULL;

	void *base = mapping_create_shared(fds.fd[0], offset, length);

	/* Closing any descriptor of a file drops the record locks that our program holds on it. */
	if (fcntl(fds.fd[0], F_OFD_GETLK, &any_lock) || any_lock.l_type == F_UNLCK)
		message_close_fds(&fds);
	return base;
}

COLD uint64_t peer_map_extent(struct peer *peer, uint32_t extent_id)
{
	struct extent_record *extent = &peer->arena->header->extents[extent_id % MAX_EXTENTS];
	struct peer_mapping *mapping = &peer->mappings[extent_id % MAX_EXTENTS];
	uint64_t delta = 0;

	scoped_mutex(&peer->session->peers.mutex);

	uint64_t start = load_acquire(&extent->start), end = load_acquire(&extent->end);
	uint64_t offset = start + extent->file_delta;
	bool in_arena = extent->in_arena;

	atomic_thread_fence(memory_order_acquire);
	if (load_relaxed(&mapping->extent_id) == extent_id) {
		delta = load_relaxed(&mapping->delta);
	} else if (load_relaxed(&extent->id) == extent_id) {
		/* No thread of ours still copies to an extent that has been withdrawn. */
		unmap_withdrawn(peer);
		if (peer->arena != &peer->session->arena)
			note_borrowing(peer);
		mapping->length = end - start;
		if (peer->session->peers.mapping_count < MAPPING_BUDGET)
			mapping->base =
				in_arena ? mapping_create_shared(peer->arena->fd, offset,
								 end - start)
					 : map_program_file(peer, extent_id, offset, end - start);
		peer->mapping_end =
			(uint32_t)max_u64(peer->mapping_end, extent_id % MAX_EXTENTS + 1);
		if (mapping->base) {
			peer->session->peers.mapping_count++;
			/* The lowest bit keeps a difference of 0 apart from a failure. */
			delta = ((uintptr_t)mapping->base - start) | 1;
		}
		store_relaxed(&mapping->delta, delta);
		store_release(&mapping->extent_id, extent_id);
	}
	return delta;
}
