#include "util/tokens.h"

#include "util/lock.h"
#include "util/os.h"
#include "util/waiter.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

int tokens_create(void)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);

	return fd < 0 ? -errno : fd;
}

void tokens_add(int fd)
{
	os_signal(fd);
}

void tokens_flood(int fd)
{
	uint64_t tokens = 1ULL << 60;

	syscall(SYS_write, fd, &tokens, sizeof(tokens));
}

int tokens_take(int fd)
{
	uint64_t token;

	return read(fd, &token, sizeof(token)) < 0 ? -errno : 0;
}

void tokens_withdraw(int fd)
{
	uint64_t token;
	struct iovec part = { &token, sizeof(token) };

	if (syscall(SYS_preadv2, fd, &part, 1, -1L, -1L, RWF_NOWAIT) >= 0 || errno == EAGAIN)
		return;
	/* Before Linux 5.8 an eventfd does not know RWF_NOWAIT. */
	if (os_becomes_ready(fd, POLLIN, 0))
		syscall(SYS_read, fd, &token, sizeof(token));
}

void tokens_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *acknowledged,
			uint32_t count)
{
	scoped_mutex(mutex);
	*acknowledged += count;
	pthread_cond_broadcast(cond);
}

void tokens_await_acknowledgement(pthread_mutex_t *mutex, pthread_cond_t *cond,
				  const uint32_t *acknowledged, uint32_t handed)
{
	scoped_mutex(mutex);
	while ((int32_t)(handed - *acknowledged) > 0)
		waiter_await_acks(cond, mutex);
}
