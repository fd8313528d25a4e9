#include "hca/sharing.h"

struct descriptor {
	uint64_t fabric_mark;
	uint32_t member_id, device;
	bool is_imported; /* by another process, which sets it */
};

/* Tells fabrics apart without giving their secret away. */
static uint64_t fabric_mark(struct session *session)
{
	return session->fabric->secret >> 32;
}

int sharing_make_descriptor(struct session *session, uint32_t device)
{
	struct descriptor descriptor = { fabric_mark(session), session->id, device };
	int fd = os_create_shared("softhca-context", sizeof(descriptor));

	if (fd < 0)
		return refuse_system(fd, "make a memfd");
	if (pwrite(fd, &descriptor, sizeof(descriptor), 0) == sizeof(descriptor))
		return fd;
	os_close(&fd);
	return refuse_memory("a context");
}

static bool befriend(struct session *session, uint32_t member_id, struct peer **peer)
{
	if (member_id == session->id || peer_get(session, member_id, peer))
		return false;
	bit_set((*peer)->arena->header->sharers, member_slot(session->id));
	bit_set(session->arena.header->sharers, member_slot(member_id));
	return true;
}

int sharing_join(struct session *session, int cmd_fd, uint32_t *device)
{
	struct descriptor descriptor;
	struct peer *owner, *other;

	if (pread(cmd_fd, &descriptor, sizeof(descriptor), 0) != sizeof(descriptor) ||
	    descriptor.fabric_mark != fabric_mark(session) ||
	    !device_range_has(session->devices, descriptor.device))
		return refuse(-EINVAL, "descriptor %d is of no context of this fabric", cmd_fd);
	*device = descriptor.device;
	if (!befriend(session, descriptor.member_id, &owner))
		return 0;
	descriptor.is_imported = true;
	sys_call(SYS_pwrite64, cmd_fd, &descriptor, sizeof(descriptor), 0);
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (bit_is_set(owner->arena->header->sharers, slot) &&
		    befriend(session, member_id_of(&session->fabric->members[slot]), &other))
			peer_put(other);
	peer_put(owner);
	return 0;
}

bool sharing_has_sharers(struct session *session)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (bit_is_set(session->arena.header->sharers, slot) &&
		    member_is_alive(&session->fabric->members[slot]))
			return true;
	return false;
}

bool sharing_is_imported(struct session *session, int cmd_fd)
{
	struct descriptor descriptor;

	return pread(cmd_fd, &descriptor, sizeof(descriptor), 0) == sizeof(descriptor) &&
	       descriptor.is_imported && sharing_has_sharers(session);
}

struct peer *sharing_find_owner(struct session *session, uint32_t handle)
{
	struct peer *owner = NULL;

	if (!key_find(&session->arena, handle))
		return key_find_in_sharers(&session->arena, handle);
	peer_get(session, session->id, &owner);
	return owner;
}

int sharing_find(struct context *context, uint32_t handle, enum key_kind kind,
		 struct key_record *found)
{
	int ret = context_enter(context);
	struct peer *owner = ret ? NULL : sharing_find_owner(context->session, handle);

	if (owner) {
		memcpy(found, key_locate(owner->arena, handle), sizeof(*found));
		peer_put(owner);
	}
	if (!ret && (!owner || found->kind != kind || found->device != context->device))
		return refuse(-ENOENT, "the shared context has no such object with handle %#x",
			      handle);
	return ret;
}

void sharing_revoke(struct session *session, uint32_t handle)
{
	struct peer *owner = sharing_find_owner(session, handle);

	if (!owner)
		return;
	for (bool done = false; !done;) {
		struct visit *visit = visit_begin(session, owner->id);

		done = !visit ||
		       key_revoke(&visit->guard, key_locate(owner->arena, handle), handle);
		if (visit)
			visit_end(visit);
	}
	key_note_end(owner->arena, handle);
	visit_quiesce_member(session, owner->id);
	peer_put(owner);
}
