#include "fabric/manager.h"

#include "base/os.h"
#include "fabric/directory.h"
#include "fabric/service.h"
#include "net/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LINGER_NS NS_PER_S

enum source_kind { SOURCE_LISTENER, SOURCE_SIGNALS, SOURCE_OUTSIDE, SOURCE_CLIENT, SOURCE_PROCESS };

/* Something that the loop waits on. Clients and processes keep the fabric up. */
struct source {
	enum source_kind kind;
	int fd;
	struct client client;
};

static struct {
	int epoll, spare_fd;
	uint32_t holders;
	struct source listener, signals, outside;
	struct service service;
} manager;

static int watch(struct source *source)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = source };

	return epoll_ctl(manager.epoll, EPOLL_CTL_ADD, source->fd, &event) ? -errno : 0;
}

/* Takes over `fd`. */
static void add_holder(enum source_kind kind, int fd, pid_t pid, const struct client *model)
{
	struct source *source = malloc(sizeof(*source));

	if (source) {
		source->kind = kind;
		source->fd = fd;
		service_client_init(&source->client, pid);
	}
	if (!source || watch(source)) {
		os_close(&fd);
		free(source);
		return;
	}
	manager.holders++;
	if (model)
		service_client_imitate(&manager.service, &source->client, model);
}

static void remove_holder(struct source *source)
{
	service_client_fini(&manager.service, &source->client);
	epoll_ctl(manager.epoll, EPOLL_CTL_DEL, source->fd, NULL);
	os_close(&source->fd);
	free(source);
	manager.holders--;
}

static void admit(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	/* A client that does not read its replies must not be able to block the manager. */
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid() ||
	    fcntl(fd, F_SETFL, O_NONBLOCK))
		os_close(&fd);
	else
		add_holder(SOURCE_CLIENT, fd, peer.pid, NULL);
}

static void accept_client(void)
{
	int fd = accept4(manager.listener.fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0)
		admit(fd);
	else if (errno == EMFILE || errno == ENFILE)
		sockets_refuse_caller(manager.listener.fd, &manager.spare_fd);
}

static void serve_client(struct source *source)
{
	struct exchange exchange = { .to_send.count = 0 };
	int ret = control_receive(source->fd, &exchange.message, &exchange.received);

	if (ret == -EAGAIN)
		return;
	if (!ret) {
		bool is_hold = exchange.message.code == CONTROL_HOLD;

		service_handle(&manager.service, &source->client, &exchange);
		if (is_hold && !exchange.message.code)
			add_holder(SOURCE_PROCESS, message_take_fd(&exchange.received, 0), 0,
				   &source->client);
	} else if (ret == -EMFILE) {
		exchange.message = (struct control_message){ .code = ret };
		ret = 0;
	}
	if (!ret)
		ret = control_send(source->fd, &exchange.message, &exchange.to_send);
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
	return now_ns < leave_ns && outside_is_parting(&service->outside);
}

static void serve(void)
{
	struct service *service = &manager.service;
	uint64_t deadline_ns;

	while (!service->ended && is_needed(&deadline_ns)) {
		struct epoll_event events[64];
		int count = epoll_wait(manager.epoll, events, ARRAY_SIZE(events),
				       timeout_ms(deadline_ns));

		service_advance(service, os_now_ns());
		for (int i = 0; i < count; i++) {
			struct source *source = events[i].data.ptr;

			if (source->kind == SOURCE_LISTENER)
				accept_client();
			else if (source->kind == SOURCE_SIGNALS)
				service->ended = true;
			else if (source->kind == SOURCE_OUTSIDE)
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
	int fd = memfd_create("softhca-fabric", MFD_CLOEXEC);

	if (fd < 0 || ftruncate(fd, sizeof(struct fabric)))
		return -errno;

	struct fabric *fabric = os_map_shared(fd, 0, sizeof(*fabric));

	if (!fabric)
		return -ENOMEM;
	settings_build_fabric(settings, fabric);
	service_init(&manager.service, fabric, fd, directory_fd);
	return service_open(&manager.service, subnet_fd);
}

static int open_sources(const char *directory, int directory_fd)
{
	struct sockaddr_un address;
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGHUP);
	sigprocmask(SIG_SETMASK, &endings, NULL);
	control_address(&address, directory, directory_fd);

	manager.epoll = epoll_create1(EPOLL_CLOEXEC);
	manager.spare_fd = dup(manager.epoll);
	manager.signals = (struct source){ SOURCE_SIGNALS, signalfd(-1, &endings, SFD_CLOEXEC) };
	manager.listener = (struct source){
		SOURCE_LISTENER, socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
	};
	if (manager.epoll < 0 || manager.signals.fd < 0 || manager.listener.fd < 0 ||
	    bind(manager.listener.fd, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(manager.listener.fd, SOMAXCONN))
		return -errno;

	manager.outside = (struct source){ SOURCE_OUTSIDE, manager.service.outside.epoll };

	int ret = watch(&manager.signals);

	return ret || (ret = watch(&manager.outside)) ? ret : watch(&manager.listener);
}

static void prepare_process(void)
{
	struct rlimit files;

	/* It holds descriptors for every member and every CM channel. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGXFSZ, SIG_IGN);
	umask(022);
}

int manager_run(const struct fabric_settings *settings, const char *directory, int directory_fd,
		int first_client, int subnet_fd)
{
	prepare_process();
	directory_empty(directory_fd);

	int ret = create_fabric(settings, directory_fd, subnet_fd);

	if (!ret)
		ret = open_sources(directory, directory_fd);
	if (!ret) {
		admit(first_client);
		serve();
	}
	/* Before the directory goes, which lets the next manager start. */
	hub_close(&manager.service.outside.hub);
	directory_remove(directory_fd, directory);
	if (ret) {
		struct control_message message;
		struct message_fds fds;

		control_receive(first_client, &message, &fds);
		message = (struct control_message){ .code = ret };
		control_send(first_client, &message, NULL);
	}
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}
