/* The requests that greet a fabric, keep it up and end it. */
#include "manager/requests.h"

#include <sys/syscall.h>
#include <unistd.h>

static int hello(struct call *call)
{
	const char *version = control_version();

	control_set_data(call->reply, version, strlen(version));
	call->reply->pid = (uint32_t)getpid();
	if (call->request.length != strlen(version) ||
	    memcmp(call->request.data, version, call->request.length) != 0)
		return -EPROTONOSUPPORT;
	call->client->greeted = true;
	return call_give_fd(call, call->service->fabric_fd);
}

/* The caller watches the pidfd, which this leaves with it. Signal 0 only tells that it is one. */
static int hold(struct call *call)
{
	if (call->received->count != 1)
		return -EINVAL;
	return syscall(SYS_pidfd_send_signal, call->received->fd[0], 0, NULL, 0) && errno == EBADF
		       ? -EBADF
		       : 0;
}

/* Stray bytes that happen to start with the right code must not decide a fabric's life. */
static bool is_bare(const struct call *call)
{
	return !call->request.words[0] && !call->request.words[1] && !call->request.length &&
	       !call->received->count;
}

static int keep(struct call *call)
{
	if (!is_bare(call))
		return -EINVAL;
	call->service->kept = true;
	call_view(call)->holders++;
	return 0;
}

static int down(struct call *call)
{
	if (!is_bare(call))
		return -EINVAL;
	call->service->ended = true;
	call->reply->count = call->service->fabric->stray_findings;
	return 0;
}

const struct handler life_requests[CONTROL_OPS] = {
	[CONTROL_HELLO] = { hello, ANYONE },
	[CONTROL_HOLD] = { hold, GREETED },
	[CONTROL_KEEP] = { keep, GREETED },
	[CONTROL_DOWN] = { down, ANYONE },
};
