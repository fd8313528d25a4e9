#include "manager/manager.h"

#include "ipc/spinners.h"
#include "manager/directory.h"
#include "manager/requests.h"
#include "manager/service_life.h"
#include "net/sockets.h"
#include "util/brief_wait.h"
#include "util/mapping.h"
#include "util/os.h"

#include <limits.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define LINGER_NS NS_PER_S
#define ACCEPT_RETRY_NS NS_PER_MS

/* Linux's own hard limit on descriptors. */
#define ROOMY_LIMIT 4096

/*
 * A message that has just been read may count for a byte a little longer. One unread is hundreds.
 */
#define UNREAD_SLACK 16

enum source_kind {
	SOURCE_LISTENER,
	SOURCE_SIGNALS,
	SOURCE_NETWORKING,
	SOURCE_CLIENT,
	SOURCE_PROCESS
};

/* Something that the loop waits on. Clients and processes keep the fabric up. */
struct source {
	enum source_kind kind;
	int fd;
	struct client client;
	struct list node;
	struct list stranger_node; /* until it has sent a request */
	bool is_lease;
};

static struct {
	int epoll, spare_fd;
	uint32_t holders, stranger_count, max_strangers;
	struct list sources, strangers;
	const char *directory; /* NULL once it has retired */
	int directory_fd;
	struct source *on_spare; /* the client that has the last descriptor, or NULL */
	struct source listener, signals, networking;
	struct service service;
	bool is_connecting; /* by the last request */
} manager;

static int watch(struct source *source)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = source };

	return epoll_ctl(manager.epoll, EPOLL_CTL_ADD, source->fd, &event) ? -errno : 0;
}

/* Takes over `fd`. Returns NULL without memory. */
static struct source *add_holder(enum source_kind kind, int fd, pid_t pid)
{
	struct source *source = malloc(sizeof(*source));

	if (source) {
		source->kind = kind;
		source->fd = fd;
		source->is_lease = kind == SOURCE_PROCESS;
		service_client_init(&source->client, pid);
		list_init(&source->stranger_node);
	}
	if (!source || watch(source)) {
		os_close(&fd);
		free(source);
		return NULL;
	}
	list_append(&manager.sources, &source->node);
	manager.holders++;
	return source;
}

static void strike_stranger(struct source *source)
{
	manager.stranger_count -= !list_empty(&source->stranger_node);
	list_remove(&source->stranger_node);
}

static void keep_spare(void)
{
	if (manager.spare_fd < 0)
		manager.spare_fd = fcntl(manager.epoll, F_DUPFD_CLOEXEC, 0);
}

static void remove_holder(struct source *source)
{
	strike_stranger(source);
	list_remove(&source->node);
	service_client_fini(&manager.service, &source->client);
	epoll_ctl(manager.epoll, EPOLL_CTL_DEL, source->fd, NULL);
	os_close(&source->fd);
	if (source == manager.on_spare)
		manager.on_spare = NULL;
	free(source);
	manager.holders--;
	keep_spare();
}

/* The loop still answers what the client has sent, and then finds the connection at its end. */
static void dismiss(struct source *source)
{
	strike_stranger(source);
	shutdown(source->fd, SHUT_RD);
}

/*
 * A dead process's connection stays open while a child that it has just forked, or the helper that
 * moves its pages, has the descriptor. What it held must be free for the process that replaces it.
 */
static void dismiss_the_dead(const struct source *caller)
{
	list_for_each(struct source, source, &manager.sources, node) {
		struct client *client = &source->client;

		if (source == caller || !client->member ||
		    !members_has_died(&manager.service.members, client->member))
			continue;
		service_client_fini(&manager.service, client);
		service_client_init(client, client->pid);
		dismiss(source);
	}
}

/* Another user is let in only on the word of one who is in. */
static struct source *admit(int fd, bool is_vouched_for)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	/* A client that does not read its replies must not be able to block the manager. */
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    (peer.uid != geteuid() && !is_vouched_for) || fcntl(fd, F_SETFL, O_NONBLOCK)) {
		os_close(&fd);
		return NULL;
	}

	struct source *source = add_holder(SOURCE_CLIENT, fd, peer.pid);

	if (!source)
		return NULL;
	list_append(&manager.strangers, &source->stranger_node);
	if (++manager.stranger_count > manager.max_strangers)
		dismiss(container_of(manager.strangers.next, struct source, stranger_node));
	return source;
}

/* With no descriptor left, one caller at a time is let in to be told so, or to end the fabric. */
static void accept_on_spare(void)
{
	if (manager.on_spare) {
		dismiss(manager.on_spare);
		return;
	}
	os_close(&manager.spare_fd);

	int fd = accept4(manager.listener.fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		os_sleep_ns(ACCEPT_RETRY_NS);
	if (fd < 0 || !(manager.on_spare = admit(fd, false)))
		keep_spare();
}

static void accept_client(void)
{
	int fd = accept4(manager.listener.fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0)
		admit(fd, false);
	else if (errno == EMFILE || errno == ENFILE)
		accept_on_spare();
}

/* If the manager kept the other end of one of its connections, that would never close. */
static bool has_own_connection(const struct message_fds *fds)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	for (unsigned i = 0; i < fds->count; i++)
		if (!getsockopt(fds->fd[i], SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
		    peer.pid == getpid())
			return true;
	return false;
}

static uint32_t count_outsiders(void)
{
	uint32_t count = 0;

	/* A process of another PID namespace has no number in ours. */
	list_for_each(struct source, source, &manager.sources, node)
		count += !source->client.pid;
	return count;
}

static void withdraw(void)
{
	if (!manager.directory)
		return;
	/* Before the directory goes, which lets the next manager start. */
	networking_close(&manager.service.networking);
	close(STDIN_FILENO); /* emptying takes a descriptor, and there may be no other left */
	directory_remove(manager.directory_fd, manager.directory);
	manager.directory = NULL;
}

static bool is_idle_but_for(const struct source *caller)
{
	list_for_each(struct source, source, &manager.sources, node)
		if (source != caller && (!source->is_lease || source->client.run))
			return false;
	return !manager.service.kept && !manager.service.subnet;
}

/*
 * No process can raise its hard limit. So a manager that a cramped program has started makes way
 * for a roomier one, while it has no state to lose. It stays for as long as its programs do, and
 * keeps its successor up.
 */
static int retire(const struct source *caller, struct exchange *exchange)
{
	struct control_message *message = &exchange->message;
	uint64_t own_limit = (uint64_t)sysconf(_SC_OPEN_MAX);

	if (own_limit >= ROOMY_LIMIT || message->descriptor_limit <= own_limit ||
	    !is_idle_but_for(caller) || message->length != strlen(control_version()) ||
	    memcmp(message->data, control_version(), message->length) != 0)
		return -EBUSY;
	withdraw();
	os_close(&manager.listener.fd);
	message_close_fds(&exchange->received);
	exchange->to_send = exchange->received =
		(struct message_fds){ 1, { (int)syscall(SYS_pidfd_open, getpid(), 0) } };
	exchange->to_send.count = exchange->to_send.fd[0] >= 0;
	*message = (struct control_message){ 0 };
	control_put(message, settings, manager.service.fabric->settings);
	return 0;
}

/* Returns 0, or the error to answer with in place of what `exchange` has. */
static int handle(struct source *source, struct exchange *exchange)
{
	int32_t op = exchange->message.code;

	manager.is_connecting = control_is_connecting(op);
	if (!manager.directory)
		return -ECONNRESET;
	if (op == CONTROL_RETIRE)
		return retire(source, exchange);
	if (source == manager.on_spare && op != CONTROL_DOWN)
		return -EMFILE;
	if (has_own_connection(&exchange->received))
		return -EINVAL;
	if (op == CONTROL_OUTSIDERS) {
		exchange->message = (struct control_message){ .count = count_outsiders() };
		return 0;
	}
	if (op == CONTROL_JOIN)
		dismiss_the_dead(source);
	service_handle(&manager.service, &source->client, exchange);
	if (op != CONTROL_HOLD || exchange->message.code)
		return 0;

	struct source *process = add_holder(SOURCE_PROCESS, message_take_fd(&exchange->received, 0),
					    source->client.pid);

	if (!process)
		return -ENOMEM;
	source->is_lease = true;
	service_client_imitate(&manager.service, &process->client, &source->client);
	return 0;
}

static int send_error(int socket, int error)
{
	return control_send(socket, &(struct control_message){ .code = error }, NULL);
}

/* Linux limits the descriptors in flight for a whole user, so none may pile up unread. */
static int send_reply(int socket, const struct exchange *exchange)
{
	int unread = 0;

	if (exchange->to_send.count && !ioctl(socket, SIOCOUTQ, &unread) && unread > UNREAD_SLACK)
		return -EPROTO;

	int ret = control_send(socket, &exchange->message, &exchange->to_send);

	return ret == -ETOOMANYREFS || ret == -ENOMEM || ret == -ENOBUFS ? send_error(socket, ret)
									 : ret;
}

/* Many processes share a lease, and none of them reads from it. */
static void connect_through(const struct source *lease, struct message_fds *fds)
{
	if (lease->client.greeted && manager.directory && fds->count == 1 &&
	    !has_own_connection(fds) &&
	    sockets_get(fds->fd[0], SOL_SOCKET, SO_TYPE) == SOCK_SEQPACKET)
		admit(message_take_fd(fds, 0), true);
}

static void serve_client(struct source *source)
{
	struct exchange exchange = { .to_send.count = 0 };
	int ret = control_receive(source->fd, &exchange.message, &exchange.received);

	if (ret == -EAGAIN)
		return;
	strike_stranger(source);
	if ((!ret || ret == -EMFILE) && exchange.message.code == CONTROL_CONNECT) {
		connect_through(source, &exchange.received);
		ret = 0;
	} else if (!ret || ret == -EMFILE) {
		int error = ret ?: handle(source, &exchange);

		ret = error ? send_error(source->fd, error) : send_reply(source->fd, &exchange);
	}
	message_close_fds(&exchange.received);
	if (ret)
		remove_holder(source);
}

static int timeout_ms(uint64_t deadline_ns)
{
	uint64_t now_ns = os_now_ns();

	if (deadline_ns == NEVER)
		return -1;
	return deadline_ns <= now_ns
		       ? 0
		       : (int)min_u64((deadline_ns - now_ns) / NS_PER_MS + 1, INT_MAX);
}

/* With nobody left, it stays a moment to see its disconnects through. */
static bool is_needed(uint64_t *deadline_ns)
{
	static uint64_t leave_ns;
	struct service *service = &manager.service;
	uint64_t now_ns = os_now_ns();

	*deadline_ns = service_advance(service, now_ns);
	if (manager.holders || service->kept) {
		leave_ns = NEVER;
		return true;
	}
	leave_ns = min_u64(leave_ns, now_ns + LINGER_NS);
	*deadline_ns = min_u64(*deadline_ns, leave_ns);
	return now_ns < leave_ns && networking_is_parting(&service->networking);
}

static int await_events(struct epoll_event *events, int room, uint64_t deadline_ns)
{
	struct brief_wait wait = { 0 };
	int count = 0;

	if (manager.is_connecting)
		spinners_show(manager.service.fabric, 0, os_now_ns());
	while (manager.is_connecting && !(count = epoll_wait(manager.epoll, events, room, 0)))
		manager.is_connecting = brief_wait_goes_on(&wait);
	return count ?: epoll_wait(manager.epoll, events, room, timeout_ms(deadline_ns));
}

static void serve(void)
{
	struct service *service = &manager.service;
	uint64_t deadline_ns;

	while (!service->ended && is_needed(&deadline_ns)) {
		struct epoll_event events[64];
		int count = await_events(events, ARRAY_SIZE(events), deadline_ns);

		service_advance(service, os_now_ns());
		for (int i = 0; i < count; i++) {
			struct source *source = events[i].data.ptr;

			if (source->kind == SOURCE_LISTENER)
				accept_client();
			else if (source->kind == SOURCE_SIGNALS)
				service->ended = true;
			else if (source->kind == SOURCE_NETWORKING)
				watchers_serve(source->fd);
			else if (source->kind == SOURCE_CLIENT)
				serve_client(source);
			else
				remove_holder(source);
		}
	}
}

static int create_fabric(const struct fabric_settings *settings, int directory_fd, int subnet_fd)
{
	int fd = os_create_shared("softhca-fabric", sizeof(struct fabric));

	if (fd < 0)
		return fd;

	struct fabric *fabric = mapping_create_shared(fd, 0, sizeof(*fabric));

	if (!fabric)
		return -ENOMEM;
	settings_build_fabric(settings, fabric);
	service_init(&manager.service, fabric, fd, directory_fd);
	return service_open(&manager.service, subnet_fd);
}

static int open_sources(const char *directory, int directory_fd)
{
	struct sockaddr_un address;
	sigset_t endings = os_ending_signals();

	sigprocmask(SIG_BLOCK, &endings, NULL);
	control_address(&address, directory, directory_fd);

	manager.epoll = epoll_create1(EPOLL_CLOEXEC);
	manager.spare_fd = -1;
	keep_spare();
	manager.signals = (struct source){ SOURCE_SIGNALS, signalfd(-1, &endings, SFD_CLOEXEC) };
	manager.listener = (struct source){
		SOURCE_LISTENER, socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
	};
	if (manager.epoll < 0 || manager.signals.fd < 0 || manager.listener.fd < 0 ||
	    bind(manager.listener.fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(manager.listener.fd, SOMAXCONN))
		return -errno;

	manager.networking = (struct source){ SOURCE_NETWORKING, manager.service.networking.epoll };

	int ret = watch(&manager.signals);

	return ret || (ret = watch(&manager.networking)) ? ret : watch(&manager.listener);
}

void manager_raise_limits(void)
{
	struct rlimit files;

	/* It holds descriptors for every member and every CM channel. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static void prepare_process(void)
{
	/*
	 * Connections that stay silent get a quarter of the descriptors, and the oldest give way.
	 */
	manager.max_strangers = (uint32_t)min_u64((uint64_t)sysconf(_SC_OPEN_MAX) / 4, UINT32_MAX);
	list_init(&manager.sources);
	list_init(&manager.strangers);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	umask(022);
}

int manager_run(const struct fabric_settings *settings, const char *directory, int directory_fd,
		int first_client, int subnet_fd)
{
	prepare_process();
	manager.directory = directory;
	manager.directory_fd = directory_fd;
	directory_empty(directory_fd);

	int ret = create_fabric(settings, directory_fd, subnet_fd);

	if (!ret)
		ret = open_sources(directory, directory_fd);
	if (!ret) {
		admit(first_client, false);
		serve();
	}
	withdraw();
	if (ret)
		send_error(first_client, ret);
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}
