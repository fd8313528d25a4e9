/* The requests for runs, faults and captures. */
#include "manager/requests.h"

#include "ipc/capture_feed.h"
#include "manager/injector.h"
#include "util/os.h"

static int begin_run(struct call *call)
{
	if (!call->client->run)
		call->client->run = injector_begin_run(call->service);
	return (call->reply->run = call->client->run) ? 0 : -EUSERS;
}

static int inject(struct call *call)
{
	struct injection terms = call->request.injection;

	terms.aim.run = call->client->run;

	int ret = injector_add(call->service, &terms, os_now_ns());

	call->reply->count = call->service->fabric->injections.one_shot_count;
	return ret;
}

static int trigger(struct call *call)
{
	return injector_trigger(call->service, call->request.place, &call->request.party,
				os_now_ns());
}

static int add_capture(struct call *call)
{
	uint32_t place = 0;

	if (call->received->count != 1 || call->client->capture)
		return -EINVAL;
	while (capture_descriptor(place) >= 0)
		place++;
	if (place == MAX_CAPTURES)
		return -EUSERS;
	capture_set(call->service->fabric, place, message_take_fd(call->received, 0));
	call->client->capture = place + 1;
	call->reply->place = place;
	return 0;
}

static int get_capture(struct call *call)
{
	return capture_descriptor(call->request.place) < 0
		       ? -ENOENT
		       : call_give_fd(call, capture_descriptor(call->request.place));
}

const struct handler debug_requests[CONTROL_OPS] = {
	[CONTROL_RUN] = { begin_run, GREETED },
	[CONTROL_INJECT] = { inject, GREETED, .length = CONTROL_LENGTH(injection) },
	[CONTROL_TRIGGER] = { trigger, MEMBER, .length = CONTROL_LENGTH(party) },
	[CONTROL_CAPTURE] = { add_capture, GREETED },
	[CONTROL_CAPTURE_GET] = { get_capture, MEMBER },
};
