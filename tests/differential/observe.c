/* Waiting until the adapter is at rest, and printing what has happened. */
#include "sequences.h"

#include <unistd.h>

static struct ibv_wc completions[2 * BATCH];
static int completed;

static bool poll_request(void)
{
	require(completed < (int)COUNT(completions), "there are too many completions");

	int count = ibv_poll_cq(adapter.send_cq, 1, &completions[completed]);

	must(count >= 0);
	completed += count;
	return count;
}

void await_batch(void)
{
	uint64_t deadline_ms = 0;

	while (!completed || completions[completed - 1].wr_id != LAST_WR_ID)
		if (!poll_request())
			keep_waiting(&deadline_ms, "a completion");
}

/*
 * iWARP completes a send once TCP has it, and a Terminate does not wait for the responses that are
 * due (RFC 5040 5.4). So it is not defined which request shows an error, or whether an event does.
 * Returns whether that applies.
 */
static bool say_requests(void)
{
	bool has_failed = false;

	while (poll_request())
		continue;
	for (int i = 0; i < completed; i++)
		has_failed |= completions[i].status;
	if (is_iwarp && has_failed)
		say("the batch fails");
	for (int i = 0; i < completed && !(is_iwarp && has_failed); i++)
		say_request(&completions[i]);
	completed = 0;
	return is_iwarp && has_failed;
}

static void say_events(bool may_be_fatal)
{
	unsigned counts[IBV_EVENT_WQ_FATAL + 1] = { 0 };
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_async_event(adapter.context, &event)) {
		counts[event.event_type]++;
		ibv_ack_async_event(&event);
	}
	for (enum ibv_event_type type = 0; type < COUNT(counts); type++)
		if (counts[type] && !(may_be_fatal && type == IBV_EVENT_QP_FATAL))
			say("%u of event: %s", counts[type], ibv_event_type_str(type));
	while (!ibv_get_cq_event(adapter.channel, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		say("a CQ event");
	}
}

static void note_states(void)
{
	own.sender_state = state_of(adapter.sender);
	own.responder_state = state_of(adapter.responder);
}

/* Its connection is gone as soon as one side has left RTS. */
static void follow_iwarp_peer(void)
{
	uint64_t deadline_ms = 0;

	note_states();
	meet();
	while ((own.sender_state != IBV_QPS_RTS || peer.sender_state != IBV_QPS_RTS) &&
	       state_of(adapter.sender) != IBV_QPS_ERR && own.sender_state > IBV_QPS_RTR)
		keep_waiting(&deadline_ms, "the end of the connection");
}

void observe(void)
{
	struct ibv_wc wc;

	meet();
	if (is_iwarp)
		follow_iwarp_peer();
	else
		pass_fence();
	meet();
	usleep(options.settle_ms * 1000);
	note_states();

	bool may_be_fatal = say_requests();

	while (ibv_poll_cq(adapter.recv_cq, 1, &wc) > 0)
		say_receive(&wc);
	note_states();
	while (ibv_poll_cq(adapter.recv_cq, 1, &wc) > 0)
		say_receive(&wc);
	say_events(may_be_fatal);
	say("states %d and %d, memory %.16llx", own.sender_state, own.responder_state,
	    (unsigned long long)digest(adapter.memory->target[0], sizeof(adapter.memory->target)));
	meet();
}
