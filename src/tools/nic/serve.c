#include "tools/nic/serve.h"

#include "tools/cli/report.h"
#include "tools/nic/channel.h"
#include "tools/nic/flows.h"
#include "tools/nic/life.h"
#include "tools/nic/nic_queues.h"
#include "tools/nic/session.h"
#include "util/os.h"

#include <poll.h>

#define TICK_MS 500
/* Scripts go on when it says that it is ready, so it first gives the carrier some time. */
#define SETTLE_NS (3 * NS_PER_S)

bool nic_open(enum frame_link link, const struct link_ops *ops, const char *name,
	      uint32_t channel_count)
{
	struct control_message message = { CONTROL_INTERFACE };

	if (session_call(&nic_session, &message, NULL, NULL))
		return fail(false, "the fabric has ended, or has %d interfaces already",
			    MAX_INTERFACES);
	nic.link = link;
	nic.ops = ops;
	nic.record = &nic_session.fabric->interfaces[message.place % MAX_INTERFACES];
	snprintf(nic.record->name, sizeof(nic.record->name), "%s", name);
	nic.record->channel_count = channel_count;
	return kernel_open(&nic.kernel, nic.record, link) && nic_make_queues();
}

static bool follow_port(void)
{
	enum ibv_event_type type;

	if (!place_take_event(&nic.place, &type))
		return false;
	nic.ops->port_changed();
	return true;
}

/* Returns false at the end. */
static bool serve(uint64_t *tick_ns)
{
	enum { END, PORT, KERNEL, LINK };
	struct pollfd fds[] = { [END] = { life_end_fd(), POLLIN },
				[PORT] = { nic.place.context->async_fd, POLLIN },
				[KERNEL] = { nic.kernel.news_fd, POLLIN },
				[LINK] = { nic.link_fd, POLLIN } };

	poll(fds, ARRAY_SIZE(fds),
	     (int)((*tick_ns - min_u64(os_now_ns(), *tick_ns)) / NS_PER_MS) + 1);
	pthread_rwlock_wrlock(&nic.lock);
	if (fds[KERNEL].revents)
		nic_follow_kernel();

	bool goes_on =
		!fds[END].revents && (!fds[PORT].revents || follow_port()) && !nic.kernel.is_gone;

	if (goes_on && fds[LINK].revents)
		nic.ops->readable();
	if (goes_on && os_now_ns() >= *tick_ns) {
		*tick_ns = os_now_ns() + TICK_MS * NS_PER_MS;
		if (nic.ops->tick)
			nic.ops->tick();
		flows_expire();
	}
	pthread_rwlock_unlock(&nic.lock);
	return goes_on;
}

static bool is_settled(void)
{
	pthread_rwlock_rdlock(&nic.lock);

	bool result = !nic.ops->is_settled || nic.ops->is_settled();

	pthread_rwlock_unlock(&nic.lock);
	return result;
}

int nic_run(void)
{
	uint64_t tick_ns = os_now_ns() + TICK_MS * NS_PER_MS, ready_ns = tick_ns + SETTLE_NS;
	bool goes_on = true;

	nic.record->qpn = nic.underlay->qp_num;
	store_release(&nic.record->port, nic.place.id);
	kernel_change(&nic.kernel, nic.record, (struct link_change){ .brings_up = true });
	nic_follow_kernel();
	nic.ops->port_changed();
	for (uint32_t i = 0; i < nic.record->channel_count; i++)
		if (!channel_start(&nic.channels[i]))
			return fail(EXIT_FAILURE, "cannot start a thread for each channel");
	while (goes_on && !is_settled() && os_now_ns() < ready_ns)
		goes_on = serve(&tick_ns);
	if (goes_on)
		life_ready("%s is up on %s%s", nic.record->name, nic.place.name,
			   nic.record->has_carrier ? "" : ", with no carrier yet");
	while (goes_on)
		goes_on = serve(&tick_ns);
	return EXIT_SUCCESS;
}
