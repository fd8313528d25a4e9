/* Threads that block in system calls, on memory of the pool. None may end early, or come up short.
 */
#include "threads.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_WAIT_MS 40
#define PIECE_BYTES 4000
#define PIECES 128
#define LONG_BYTES ((size_t)PIECES * PIECE_BYTES)

static void wait_in_vain(void *event)
{
	int wait_ms = 1 + (int)random_below(MAX_WAIT_MS), epoll = epoll_create1(0);
	double start_s = now_s();
	sigset_t none;

	sigemptyset(&none);
	if (one_in(2))
		require(!epoll_wait(epoll, event, 1, wait_ms), "epoll_wait: %m");
	else
		require(sigtimedwait(&none, NULL, &(struct timespec){ 0, wait_ms * 1000000L }) <
					0 &&
				errno == EAGAIN,
			"sigtimedwait: %m");
	require(now_s() - start_s >= wait_ms / 1e3, "a wait of %d ms has ended early", wait_ms);
	close(epoll);
	board->calls++;
}

struct stream {
	int fds[2];
	bool is_pipe;
	uint8_t *piece; /* in the pool */
	uint64_t seed;
};

static void *take_pieces(void *argument)
{
	const struct stream *stream = argument;

	for (uint64_t i = 0; i < PIECES; i++) {
		ssize_t got = 0, count;

		do
			got += count = stream->is_pipe ? read(stream->fds[0], stream->piece + got,
							      (size_t)(PIECE_BYTES - got))
						       : recv(stream->fds[0], stream->piece,
							      PIECE_BYTES, MSG_WAITALL);
		while (stream->is_pipe && count > 0 && got < PIECE_BYTES);
		require(got == PIECE_BYTES, "a receive gives %zd bytes: %m", got);
		pattern_require(stream->piece, PIECE_BYTES, stream->seed + i,
				"a piece of a stream");
		if (i % 8 == 0)
			usleep(2000);
	}
	return NULL;
}

/* One call writes far more than the kernel takes at a time. */
static void write_long(void *piece)
{
	struct stream stream = { .is_pipe = one_in(2), .piece = piece, .seed = random_word() };
	uint8_t *bytes = malloc(LONG_BYTES);
	struct iovec parts[PIECES];
	pthread_t reader;

	require(bytes && !(stream.is_pipe ? pipe(stream.fds)
					  : socketpair(AF_UNIX, SOCK_STREAM, 0, stream.fds)),
		"making a stream: %m");
	for (uint64_t i = 0; i < PIECES; i++) {
		parts[i] = (struct iovec){ bytes + i * PIECE_BYTES, PIECE_BYTES };
		pattern_fill(parts[i].iov_base, PIECE_BYTES, stream.seed + i);
	}
	require(!pthread_create(&reader, NULL, take_pieces, &stream), "pthread_create");

	ssize_t written = one_in(2) ? write(stream.fds[1], bytes, LONG_BYTES)
				    : writev(stream.fds[1], parts, PIECES);

	require(written == LONG_BYTES, "a write gives %zd of %zu: %m", written, LONG_BYTES);
	pthread_join(reader, NULL);
	close(stream.fds[0]);
	close(stream.fds[1]);
	free(bytes);
	board->calls++;
}

static void *post_soon(void *semaphore)
{
	usleep(10000);
	sem_post(semaphore);
	return NULL;
}

/* It is not private, so the kernel finds its waiter by the page. */
static void wait_on_futex(void *semaphore)
{
	pthread_t poster;

	require(!sem_init(semaphore, true, 0) &&
			!pthread_create(&poster, NULL, post_soon, semaphore) &&
			!sem_wait(semaphore) && !pthread_join(poster, NULL),
		"sem_wait: %m");
	board->calls++;
}

void calls_start(void)
{
	for (int twice = 0; twice < 2; twice++)
		threads_repeat(wait_in_vain, pool_take(sizeof(struct epoll_event)));
	threads_repeat(write_long, pool_take(PIECE_BYTES));
	threads_repeat(wait_on_futex, pool_take(sizeof(sem_t)));
}
