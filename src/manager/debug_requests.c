/* The requests for runs, faults, captures and the journal. */
#include "manager/requests.h"

#include "abi/journal.h"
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

static int use_journal(struct call *call)
{
	struct service *service = call->service;
	uint32_t use = call->request.count;

	if (use > JOURNAL_READ_TRACE || (use && call->client->journal_use))
		return -EINVAL;
	if (!use)
		return service->journal_readers ? call_give_fd(call, service->journal_fd) : -ENOENT;
	if (!service->journal_readers) {
		service->journal_fd = os_create_shared("softhca-journal", sizeof(struct journal));
		if (service->journal_fd < 0)
			return service->journal_fd;
		service->fabric->journal_serial++;
	}
	service->journal_readers++;
	call->client->journal_use = use;
	if (use == JOURNAL_READ_TRACE && !service->tracers++)
		service->fabric->debug_flags |= DEBUG_TRACE;
	return call_give_fd(call, service->journal_fd);
}

void debug_requests_end_reading(struct service *service, struct client *client)
{
	if (client->journal_use == JOURNAL_READ_TRACE && !--service->tracers)
		service->fabric->debug_flags &= ~DEBUG_TRACE;
	if (!client->journal_use || --service->journal_readers)
		return;
	service->fabric->journal_serial++;
	/* Members keep it mapped. */
	os_punch(service->journal_fd, 0, sizeof(struct journal));
	os_close(&service->journal_fd);
}

const struct handler debug_requests[CONTROL_OPS] = {
	[CONTROL_RUN] = { begin_run, GREETED },
	[CONTROL_INJECT] = { inject, GREETED, .length = CONTROL_LENGTH(injection) },
	[CONTROL_TRIGGER] = { trigger, MEMBER, .length = CONTROL_LENGTH(party) },
	[CONTROL_CAPTURE] = { add_capture, GREETED },
	[CONTROL_CAPTURE_GET] = { get_capture, MEMBER },
	[CONTROL_JOURNAL] = { use_journal, GREETED },
};
