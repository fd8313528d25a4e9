#include "ipc/session.h"

#include "ipc/lease.h"
#include "util/fence.h"
#include "util/os.h"
#include "util/owned.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

static char directory[PATH_MAX];

void session_init(struct session *session, uint32_t epoch)
{
	static const _Atomic uint32_t never, always = 1;

	session->epoch = epoch;
	session->debug_flags = debug_is_constant() ? &always : &never;
	session->socket = session->doorbell = session->manager_doorbell = session->arena.fd = -1;
	session->arena.session = session;
	session->heap.arena = &session->arena;
	pthread_mutex_init(&session->call_mutex, NULL);
	pthread_mutex_init(&session->route_counters.mutex, NULL);
	pthread_mutex_init(&session->peers.mutex, NULL);
}

static void follow_own_node(void)
{
	if (!session_node())
		return;

	char *name = strrchr(directory, '/') + 1, link[PATH_MAX + 32], own[32] = "";

	snprintf(link, sizeof(link), "%s/../" OWN_NODE_DIRECTORY "/" OWN_NODE_LINK, directory);
	if (sys_call(SYS_readlinkat, AT_FDCWD, link, own, sizeof(own) - 1) > 0)
		snprintf(name, sizeof(directory) - (size_t)(name - directory), "%s", own);
}

const char *session_directory(void)
{
	if (!directory[0]) {
		const char *value = getenv(FABRIC_DIRECTORY_VARIABLE);

		if (!value || value[0] != '/' || strlen(value) >= sizeof(directory))
			return NULL;
		memcpy(directory, value, strlen(value) + 1);
		follow_own_node();
	}
	return directory;
}

uint32_t session_node(void)
{
	const char *name = strrchr(directory, '/') + 1;
	size_t length = strlen(NODE_DIRECTORY_PREFIX);

	return strncmp(name, NODE_DIRECTORY_PREFIX, length)
		       ? 0
		       : (uint32_t)strtoul(name + length, NULL, 10);
}

static int open_view(struct session *session, int fd)
{
	struct control_message message = { CONTROL_VIEW, .node = session_node() };
	struct message_fds fds;
	int ret = control_call(fd, &message, NULL, &fds);

	if (!ret && fabric_link(session->fabric)->has_subnet) {
		if ((session->subnet = subnet_map(fds.fd[VIEW_FD_SUBNET])))
			session->manager_doorbell =
				owned_hide(message_take_fd(&fds, VIEW_FD_DOORBELL));
		else
			ret = -ENOMEM;
	}
	if (!ret) {
		session->devices = message.devices;
		session->host = host_of_device(session->fabric, message.devices.first);
	}
	message_close_fds(&fds);
	return ret;
}

int session_connect(struct session *session)
{
	struct control_message reply;

	if (session->fabric)
		return 0;
	if (!session_directory())
		return -ENOENT;

	int fd = owned_hide(lease_connect(session_directory()));

	if (fd < 0)
		return fd;

	int ret = control_hello(fd, &reply, &session->fabric);

	if (!ret)
		session->devices = (struct device_range){ 0, session->fabric->device_count };
	if (!ret &&
	    (fabric_link(session->fabric)->has_subnet || fabric_is_cluster(session->fabric)) &&
	    (ret = open_view(session, fd))) {
		munmap(session->fabric, sizeof(*session->fabric));
		session->fabric = NULL;
	}
	if (ret) {
		os_close(&fd);
		return ret;
	}
	session->socket = fd;
	if (!debug_is_constant())
		session->debug_flags = &session->fabric->debug_flags;
	return 0;
}

void session_keep_way_in(void)
{
	struct control_message message = { .code = CONTROL_HELLO };
	scoped_errno();

	if (geteuid() || !session_directory() || lease_find(directory) >= 0)
		return;

	SCOPED(os_close) int fd = control_connect(directory);

	control_set_data(&message, control_version(), strlen(control_version()));
	if (fd >= 0 && !control_call(fd, &message, NULL, NULL))
		owned_hide_for_children(lease_create(fd, directory, O_CLOEXEC));
}

/* Whether this process may make the call, and others may make it on this one. */
static bool has_process_vm(void)
{
	uint64_t word = 0;
	struct iovec part = { &word, sizeof(word) };

	return prctl(PR_GET_DUMPABLE) == 1 &&
	       sys_call(SYS_process_vm_writev, getpid(), &part, 1, &part, 1, 0) == sizeof(word);
}

int session_prepare(struct session *session)
{
	int ret = arena_create(&session->arena);

	if (ret)
		return ret;

	struct arena_header *header = session->arena.header;

	header->own_address = (uintptr_t)header;
	header->cookie = os_random();
	header->has_process_vm = has_process_vm();
	getresuid(&session->first_users[0], &session->first_users[1], &session->first_users[2]);
	session->arena.fd = owned_hide(session->arena.fd);
	session->doorbell = owned_hide(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return session->doorbell < 0 ? -errno : 0;
}

void session_take_id(struct session *session, uint32_t id)
{
	session->id = id;
	session->member = &session->fabric->members[member_slot(id)];
	session->member->own_pid = getpid();
	session->member->pid_namespace = os_namespace("pid");
}

static int announce(struct session *session)
{
	const struct arena_header *header = session->arena.header;
	struct control_message message = {
		.code = CONTROL_JOIN,
		.join = { header->has_process_vm ? (uint32_t)getpid() : 0, debug_settings.run }
	};
	int proc = os_open(AT_FDCWD, "/proc/self", O_PATH | O_DIRECTORY);
	int memory = proc < 0 ? proc : os_open(proc, "mem", O_RDWR);
	struct message_fds fds = { .count = 2U + (proc >= 0),
				   .fd = { session->arena.fd, session->doorbell, proc } };

	control_put(&message, has_proc_mem, memory >= 0);

	/* A passing shortage must not leave it a lesser member for good. */
	int ret = memory == -EMFILE || memory == -ENFILE || memory == -ENOMEM
			  ? memory
			  : session_call(session, &message, &fds, NULL);

	os_close(&proc);
	os_close(&memory);
	if (!ret)
		session_take_id(session, message.member_id);
	return ret;
}

int session_join(struct session *session)
{
	int ret = session_connect(session);

	if (ret || session->id)
		return ret;

	/* A member without membarrier could not answer the others' light fences. */
	if (session->fabric->asymmetric_fences && !fence_register())
		return -ENOSYS;
	fence_asymmetric = session->fabric->asymmetric_fences;

	if ((ret = session_prepare(session)) || (ret = announce(session))) {
		os_close(&session->doorbell);
		arena_close(&session->arena);
	}
	return ret;
}

bool session_check_user(struct session *session)
{
	uid_t users[ARRAY_SIZE(session->first_users)];

	/* The child of a vfork has its parent's session. */
	if (!session->id || session->member->own_pid != getpid() ||
	    getresuid(&users[0], &users[1], &users[2]))
		return false;

	bool is_other = memcmp(users, session->first_users, sizeof(users));

	return atomic_exchange(&session->has_other_user, is_other) != is_other;
}

void session_show_presence(struct session *session)
{
	static struct robust_list_head head;
	static struct robust_list entry;

	_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the futex is the lower half");
	entry.next = &head.list;
	head.list.next = &entry;
	head.futex_offset = (long)((uintptr_t)&session->member->presence - (uintptr_t)&entry);
	store_release(&session->member->presence, (uint64_t)session->id << 32 | (uint32_t)gettid());
	/* Where this fails, the manager still clears the word when the socket closes. */
	syscall(SYS_set_robust_list, &head, sizeof(head));
}

int session_call(struct session *session, struct control_message *message,
		 const struct message_fds *give, struct message_fds *take)
{
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&session->call_mutex);

	int ret = control_call(session->socket, message, give, take);

	pthread_mutex_unlock(&session->call_mutex);
	pthread_setcancelstate(cancellation, NULL);
	if (ret && message->length)
		return refuse(ret, "%.*s", (int)message->length, message->data);
	if (ret == -ECONNRESET)
		return refuse(-EIO, "the fabric's manager has gone");
	if (ret == -EMFILE)
		return refuse(ret, "this process or the fabric's manager has no descriptor left");
	return ret ? refuse(ret, "the fabric's manager answers: %s", strerror(-ret)) : 0;
}
