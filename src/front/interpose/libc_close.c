/* The ways in which a program closes descriptors, some of which are ours; see util/owned.h. */
#include "front/interpose/libc_calls.h"

#include "front/export.h"
#include "front/interpose/cm_device.h"
#include "front/interpose/kernel_device.h"
#include "util/os.h"
#include "util/owned.h"

static bool may_close(int fd)
{
	int saved = errno;

	if (!owned_is_ours(fd))
		return true;
	cm_device_note_close(fd);
	if (kernel_device)
		kernel_device->note_close(fd);
	errno = saved;
	return owned_give_up(fd);
}

/* Closes those that may be ours one by one, and returns where the rest begins. */
static unsigned close_some(unsigned first, unsigned last)
{
	for (; first <= last && first < owned_end; first++)
		if (may_close((int)first))
			sys_call(SYS_close, first);
	return first;
}

static long close_many(const struct libc_call *call)
{
	struct libc_call rest = *call;
	bool is_open_ended = call->number == SYS_LIBC_CLOSEFROM;
	unsigned last = is_open_ended ? UINT32_MAX : (unsigned)call->arguments[1];
	unsigned first =
		is_open_ended && (int)call->arguments[0] < 0 ? 0 : (unsigned)call->arguments[0];

	if (first > last || (!is_open_ended && (unsigned)call->arguments[2]))
		return libc_call_make(call);
	rest.arguments[0] = first = close_some(first, last);
	return first > last ? 0 : libc_call_make(&rest);
}

EARLY long libc_call_to_close(const struct libc_call *call)
{
	int fd = (int)call->arguments[0], target = (int)call->arguments[1];

	if (!load_relaxed(&owned_end))
		return libc_call_make(call);
	if (call->number == SYS_close)
		return may_close(fd) ? libc_call_make(call) : 0;
	if (call->number == SYS_close_range || call->number == SYS_LIBC_CLOSEFROM)
		return close_many(call);
	if (fd == target || !owned_is_ours(target) || sys_call(SYS_fcntl, fd, F_GETFD) < 0)
		return libc_call_make(call);
	return may_close(target) ? libc_call_make(call) : as_status(-EBUSY);
}
