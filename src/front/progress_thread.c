#include "front/progress_thread.h"

#include "util/os.h"

#include <link.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>

/* Far less than the usual, all of which mlockall would fill. */
#define STACK_BYTES MIB

struct start {
	struct session *session;
	progress_serve *serve;
	sem_t is_done;
};

_Atomic unsigned *progress_thread_count;

static void *run(void *argument)
{
	struct start *start = argument;
	struct session *session = start->session;
	progress_serve *serve = start->serve;
	struct pollfd fds[] = { { .fd = session->doorbell, .events = POLLIN },
				{ .fd = session->socket, .events = POLLRDHUP },
				{ .fd = -1, .events = POLLIN } };
	uint64_t deadline_ns = NEVER;

	/* The mlx5 model keeps SIGSEGV out of any mask that is set through libc. */
	sys_call(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){ 1ULL << (SIGSEGV - 1) }, NULL,
		 sizeof(uint64_t));
	pthread_setname_np(pthread_self(), "softhca");
	os_ask_for_short_slices();
	session_show_presence(session);
	sem_post(&start->is_done);
	for (;;) {
		eventfd_t rings;

		os_poll_until(fds, ARRAY_SIZE(fds), deadline_ns);

		/* A program that closes every descriptor, and not through libc, takes ours too. */
		bool closed = fds[0].revents & POLLNVAL;
		bool manager_gone = fds[1].fd >= 0 && (fds[1].revents || closed);

		if (fds[0].revents & POLLIN && !(fds[1].revents & POLLNVAL))
			eventfd_read(fds[0].fd, &rings);
		if (closed || fds[1].revents & POLLNVAL)
			fds[0].fd = -1;
		if (manager_gone)
			fds[1].fd = -1;
		deadline_ns = serve(session, manager_gone, &fds[2].fd);
		if (fds[0].fd < 0)
			fds[2].fd = -1;
	}
	return NULL;
}

/* glibc takes a thread's variables out of its stack. */
static int add_thread_variables(struct dl_phdr_info *object, UNUSED size_t size, void *bytes)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			*(size_t *)bytes +=
				object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
	return 0;
}

static int create_thread(pthread_t *thread, struct start *start)
{
	static size_t stack_bytes;
	pthread_attr_t attributes;

	/* Only once, as the loader's lock can stay taken in the child of a fork. */
	if (!stack_bytes) {
		stack_bytes = STACK_BYTES;
		dl_iterate_phdr(add_thread_variables, &stack_bytes);
	}
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, align_up(stack_bytes, os_page_size()));

	int ret = pthread_create(thread, &attributes, run, start);

	pthread_attr_destroy(&attributes);
	return ret;
}

int progress_thread_start(struct session *session, progress_serve *serve)
{
	sigset_t all, saved;
	pthread_t thread;
	struct start start = { session, serve };

	sem_init(&start.is_done, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);

	int ret = create_thread(&thread, &start);

	if (!ret) {
		pthread_detach(thread);
		TEMP_FAILURE_RETRY(sem_wait(&start.is_done));
		if (progress_thread_count)
			--*progress_thread_count;
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	sem_destroy(&start.is_done);
	return -ret;
}
