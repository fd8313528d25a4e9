#include "manager/members.h"

#include "ipc/visit.h"
#include "manager/groups.h"
#include "manager/zombie.h"
#include "util/os.h"

#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

struct shared_file {
	struct list node;
	uint32_t extent_id;
	int fd;
};

/* One that could shrink would be a SIGBUS in whoever maps it. */
static bool cannot_shrink(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	return seals >= 0 && seals & F_SEAL_SHRINK;
}

static bool is_arena(int fd)
{
	struct stat status;

	return cannot_shrink(fd) && !fstat(fd, &status) && (uint64_t)status.st_size == ARENA_SIZE;
}

/* Anything else could block whoever reads or writes it. */
static bool has_true_descriptors(const struct message_fds *fds)
{
	struct statfs system;

	if (fds->count <= MEMBER_FD_DOORBELL || fds->count > MEMBER_FD_PROC + 1 ||
	    !is_arena(fds->fd[MEMBER_FD_ARENA]))
		return false;
	for (unsigned i = MEMBER_FD_DOORBELL; i < fds->count; i++)
		if (fstatfs(fds->fd[i], &system) ||
		    system.f_type !=
			    (i == MEMBER_FD_DOORBELL ? ANON_INODE_FS_MAGIC : PROC_SUPER_MAGIC))
			return false;
	return true;
}

int members_join(struct members *members, pid_t pid, struct message_fds *fds,
		 struct member_entry **result)
{
	uint32_t slot = 0;

	if (!has_true_descriptors(fds))
		return -EINVAL;
	while (slot < MAX_MEMBERS && members->entries[slot])
		slot++;
	if (slot == MAX_MEMBERS)
		return -EUSERS;

	struct member_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return -ENOMEM;

	int ret = arena_open(&entry->arena, message_take_fd(fds, MEMBER_FD_ARENA));

	if (ret) {
		free(entry);
		return ret;
	}
	members->serial = members->serial % (UINT32_MAX >> MEMBER_BITS) + 1;
	entry->id = members->serial << MEMBER_BITS | slot;
	entry->pid = pid;
	entry->memory_fd = -1;
	entry->fds = *fds;
	entry->fds.fd[MEMBER_FD_ARENA] = entry->arena.fd;
	fds->count = 0;
	fcntl(entry->fds.fd[MEMBER_FD_DOORBELL], F_SETFL, O_NONBLOCK);
	list_init(&entry->files);
	members->entries[slot] = entry;
	mark_raise(&members->fabric->member_end, slot + 1);
	*result = entry;
	return 0;
}

static void release_numbers(struct fabric *fabric, uint32_t member_id)
{
	uint64_t end = min_u64(fabric->qpn_cursor + 1ULL, QPN_BLOCKS);

	for (uint32_t block = 0; block < end; block++)
		if (fabric_qpn_owner(fabric, block * QPN_BLOCK) == member_id)
			store_release(&fabric->qpn_blocks[block], 0);
}

static void drop_file(struct shared_file *file)
{
	list_remove(&file->node);
	os_close(&file->fd);
	free(file);
}

static void discard(struct members *members, struct member_entry *entry, bool died)
{
	struct member *member = &members->fabric->members[member_slot(entry->id)];

	member->presence = 0;
	members->entries[member_slot(entry->id)] = NULL;
	store_relaxed(&member->visited, 0);
	store_relaxed(&member->quiescing, 0);

	/*
	 * Peers may keep the arena open for long. A process that only closed our socket needs it.
	 */
	if (died)
		os_punch(entry->arena.fd, ARENA_RINGS, ARENA_SIZE - ARENA_RINGS);
	list_for_each(struct shared_file, file, &entry->files, node)
		drop_file(file);
	message_take_fd(&entry->fds, MEMBER_FD_ARENA);
	message_close_fds(&entry->fds);
	arena_close(&entry->arena);
	free(entry);
}

bool members_has_died(const struct members *members, const struct member_entry *entry)
{
	return members->fabric->members[member_slot(entry->id)].presence & FUTEX_OWNER_DIED;
}

void members_leave(struct members *members, struct member_entry *entry)
{
	struct fabric *fabric = members->fabric;
	struct member *member = &fabric->members[member_slot(entry->id)];
	bool died = members_has_died(members, entry);
	bool stays = died && zombie_is_wanted(members, entry);

	if (!stays)
		member->presence = 0;
	visit_cancel_all(fabric, entry->id);
	groups_detach_member(fabric, entry->id);
	steering_release_member(&fabric->steering, entry->id);
	if (atomic_exchange(&member->has_taught, false))
		steering_unlearn(&fabric->steering, 0);
	release_numbers(fabric, entry->id);
	traffic_retire_all(fabric, &entry->arena);
	memset(member->usage, 0, sizeof(member->usage));
	os_close(&entry->memory_fd);
	if (stays)
		zombie_open(fabric, entry);
	else
		discard(members, entry, died);

	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (members->entries[slot] && members->entries[slot]->is_zombie &&
		    !zombie_is_wanted(members, members->entries[slot]))
			discard(members, members->entries[slot], true);
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		struct member_entry *other = members->entries[slot];

		if (other && !atomic_exchange(&other->arena.header->member_left, 1))
			os_signal(other->fds.fd[MEMBER_FD_DOORBELL]);
	}
}

void members_ring_users(const struct members *members, uint32_t device)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (members->entries[slot] &&
		    device_range_has(members->fabric->members[slot].devices, device))
			os_signal(members->entries[slot]->fds.fd[MEMBER_FD_DOORBELL]);
}

void members_ring_all(const struct members *members)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (members->entries[slot])
			os_signal(members->entries[slot]->fds.fd[MEMBER_FD_DOORBELL]);
}

struct member_entry *members_find(const struct members *members, uint32_t member_id)
{
	struct member_entry *entry = members->entries[member_slot(member_id)];

	return entry && entry->id == member_id ? entry : NULL;
}

static ssize_t read_proc(const struct member_entry *entry, const char *path, char *text,
			 size_t size)
{
	if (entry->fds.count <= MEMBER_FD_PROC)
		return -EOPNOTSUPP;
	return os_read_text(entry->fds.fd[MEMBER_FD_PROC], path, text, size);
}

struct process members_describe(const struct member_entry *entry)
{
	struct process process = { .pid = entry->pid };
	char name[sizeof(process.name) + 1];
	ssize_t length = read_proc(entry, "comm", name, sizeof(name));

	if (length > 0)
		memcpy(process.name, name, (size_t)length - 1);
	return process;
}

/* Returns the letter of a `stat` file, 0 if it has none, or a negative errno. */
static int read_state(const struct member_entry *entry, const char *path)
{
	char stat[256];
	ssize_t length = read_proc(entry, path, stat, sizeof(stat));
	const char *name_end = length > 0 ? strrchr(stat, ')') : NULL;

	return length < 0 ? (int)length : name_end && name_end[1] ? name_end[2] : 0;
}

bool members_is_stopped(const struct member_entry *entry)
{
	int state = read_state(entry, "stat");

	return state == 'T' || state == 't';
}

bool members_is_parked(const struct members *members, uint32_t visitor)
{
	const struct visitor *record = &members->fabric->visitors[visitor % MAX_VISITORS];
	const struct member_entry *entry = members_find(members, load_acquire(&record->member_id));
	char path[32];

	if (!entry || entry->is_zombie)
		return true;
	if (!record->proc_tid)
		return false;
	snprintf(path, sizeof(path), "task/%u/stat", record->proc_tid);

	int state = read_state(entry, path);

	if (state <= 0)
		return state == -ENOENT || state == -ESRCH;
	return state != 'R' && state != 'D';
}

static struct shared_file *find_file(struct member_entry *entry, uint32_t extent_id)
{
	list_for_each(struct shared_file, file, &entry->files, node)
		if (file->extent_id % MAX_EXTENTS == extent_id % MAX_EXTENTS)
			return file;
	return NULL;
}

int members_share_file(struct member_entry *entry, uint32_t extent_id, int programs_fd)
{
	char path[32];

	if (find_file(entry, extent_id) || !cannot_shrink(programs_fd))
		return -EINVAL;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", programs_fd);

	int fd = os_open(AT_FDCWD, path, O_RDWR | O_NONBLOCK);

	if (fd < 0)
		return fd;

	struct shared_file *file = malloc(sizeof(*file));

	if (!file) {
		os_close(&fd);
		return -ENOMEM;
	}
	*file = (struct shared_file){ .extent_id = extent_id, .fd = fd };
	list_append(&entry->files, &file->node);
	return 0;
}

int members_file(struct member_entry *entry, uint32_t extent_id)
{
	struct shared_file *file = find_file(entry, extent_id);

	return file && file->extent_id == extent_id ? file->fd : -ENOENT;
}

static bool has_our_user(const struct member_entry *entry)
{
	char status[1024], wanted[64];
	uid_t own = geteuid();

	snprintf(wanted, sizeof(wanted), "\nUid:\t%u\t%u\t%u\t", own, own, own);
	return read_proc(entry, "status", status, sizeof(status)) > 0 && strstr(status, wanted);
}

static int duplicate(int fd)
{
	return (int)sys_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0);
}

int members_lend_memory(struct member_entry *entry, int memory_fd)
{
	struct statfs system;

	if (fstatfs(memory_fd, &system) || system.f_type != PROC_SUPER_MAGIC)
		return -EINVAL;
	os_close(&entry->memory_fd);
	entry->memory_fd = duplicate(memory_fd);
	return entry->memory_fd < 0 ? entry->memory_fd : 0;
}

int members_open_memory(const struct member_entry *owner, const struct member_entry *asker)
{
	if (!grant_is_on(owner->arena.header->grant) || !has_our_user(owner) ||
	    !has_our_user(asker))
		return -EPERM;
	if (owner->memory_fd >= 0)
		return duplicate(owner->memory_fd);
	return os_open(owner->fds.fd[MEMBER_FD_PROC], "mem", O_RDWR);
}

void members_recall(const struct members *members, struct member_entry *entry, uint32_t extent_id)
{
	struct shared_file *file = extent_id ? find_file(entry, extent_id) : NULL;

	if (file)
		drop_file(file);
	if (!grant_is_on(entry->arena.header->grant))
		os_close(&entry->memory_fd);
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		struct member_entry *borrower = members->entries[slot];

		if (borrower && bit_is_set(entry->arena.header->borrowers, slot) &&
		    !atomic_exchange(&borrower->arena.header->recalled, 1))
			os_signal(borrower->fds.fd[MEMBER_FD_DOORBELL]);
	}
}

struct totals members_sum_totals(const struct members *members, struct totals_scope scope)
{
	struct fabric *fabric = members->fabric;
	struct totals sum = scope.run ? fabric->runs[scope.run % MAX_RUNS].totals
				      : fabric->hosts[scope.host].totals;

	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (members->entries[slot])
			traffic_add_totals(&sum, fabric, &members->entries[slot]->arena, scope);
	return sum;
}

void members_sum_traffic(const struct members *members, struct port_traffic *sum)
{
	traffic_sum_start(sum, members->fabric);
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++)
		if (members->entries[slot])
			traffic_sum_add(sum, &members->entries[slot]->arena);
}
