#include "diag/hangs.h"

#include "diag/hang_circles.h"
#include "diag/hang_cqs.h"
#include "diag/hang_sends.h"
#include "ipc/inquiry.h"

#define WATCH_NS (WATCH_MS * NS_PER_MS)

/* Made at the first inquiry, as it is large. */
static struct watch {
	struct hang_look look;
	struct threads threads[2];
	uint64_t due_ns;
	uint32_t told_count;
	uint64_t told[MAX_HANGS];
} * watch;

static _Atomic bool uses_cm, has_listened;

void hangs_note_cm(bool listens)
{
	uses_cm = true;
	has_listened |= listens;
}

static void find_destroys(struct hang_look *look)
{
	const struct threads *threads = look->threads;

	for (const struct thread *thread = threads->each; thread < threads->each + threads->count;
	     thread++) {
		const char *kind = thread->doing == DOING_AWAIT_ACKS ? thread->waiter->ended : NULL;

		if (!kind || !hang_has_lasted(look, thread->since_ns))
			continue;
		hang_add(look, HANG_ACKS, (uint32_t)thread->tid,
			 strcmp(kind, "QP")
				 ? "destroying %s %u waits until its events are acknowledged: "
				   "call %s for each that the program has taken"
				 : "destroying %s %#x waits until its events are acknowledged: "
				   "call %s for each that the program has taken",
			 kind, thread->waiter->ended_number,
			 !strcmp(kind, "CQ")	       ? "ibv_ack_cq_events"
			 : !strcmp(kind, "rdma_cm ID") ? "rdma_ack_cm_event"
						       : "ibv_ack_async_event");
	}
}

static void find_connects(struct hang_look *look)
{
	struct control_message message = { CONTROL_CM_UNANSWERED };

	while (uses_cm && look->count < MAX_HANGS &&
	       !session_call(&look->hca->session, &message, NULL, NULL)) {
		hang_add(look, HANG_CONNECT, message.place, "%.*s", (int)message.length,
			 message.data);
		message = (struct control_message){ CONTROL_CM_UNANSWERED, .place = message.place };
	}
}

static void tell_new_ones(struct session *session)
{
	const struct hang_look *look = &watch->look;

	for (uint32_t i = 0; debug_settings.explains && i < look->count; i++) {
		uint32_t known = 0;

		while (known < watch->told_count && watch->told[known] != look->subjects[i])
			known++;
		if (known < watch->told_count)
			continue;
		keep_line(session, look->lines[i]);
		print_line("softhca: %s", look->lines[i]);
	}
	watch->told_count = look->count;
	memcpy(watch->told, look->subjects, sizeof(watch->told));
}

static void look_at_waits(struct hang_look *look)
{
	struct session *session = &look->hca->session;
	struct threads *before = look->threads ? look->threads : &watch->threads[1];

	look->threads = &watch->threads[before == watch->threads];
	threads_look(look->threads, before, look->now_ns);
	look->listens = has_listened;
	look->count = 0;
	if (!hang_look_at_cqs(look))
		return;

	bool has_sends = hang_find_sends(look);

	find_destroys(look);
	find_connects(look);
	hang_find_cqs(look);
	hang_find_circle(look, has_sends);
	explain_forget();
	inquiry_write(&session->arena, INQUIRY_HANGS, 0, look->lines,
		      look->count * sizeof(*look->lines));
	session->arena.header->inquiry.hang_count = look->count;
	tell_new_ones(session);
}

/* What a thread does between two watches is not known. */
static void stop_watching(struct inquiry *inquiry)
{
	watch->look.threads = NULL;
	watch->threads[1].count = 0;
	inquiry->state = MAY_ACT;
	inquiry->hang_count = 0;
}

static COLD uint64_t serve(struct hca *hca, struct inquiry *inquiry)
{
	uint32_t asked = inquiry->asked, wanted = inquiry->watches_wanted;
	uint64_t now_ns = os_now_ns();

	if (!watch && !(watch = calloc(1, sizeof(*watch))))
		return NEVER;

	struct hang_look *look = &watch->look;
	bool is_watching = debug_settings.explains || wanted;
	bool is_due = now_ns >= watch->due_ns && (is_watching || look->threads);

	look->hca = hca;
	look->now_ns = now_ns;
	if ((is_due || asked != inquiry->answered) && !figures_take(&look->figures, hca, now_ns))
		return now_ns + WATCH_NS;
	inquiry->answered = asked;
	if (is_due && is_watching) {
		look_at_waits(look);
		watch->due_ns = now_ns + WATCH_NS;
		inquiry->watches++;
		atomic_compare_exchange_strong(&inquiry->watches_wanted, &wanted,
					       wanted - !!wanted);
	} else if (is_due) {
		stop_watching(inquiry);
	}
	return is_watching || look->threads ? watch->due_ns : NEVER;
}

uint64_t hangs_serve(struct hca *hca)
{
	struct inquiry *inquiry = &hca->session.arena.header->inquiry;

	return debug_settings.explains || inquiry->asked != inquiry->answered ||
			       inquiry->watches_wanted || (watch && watch->look.threads)
		       ? serve(hca, inquiry)
		       : NEVER;
}

void hangs_forget(void)
{
	watch = NULL;
	uses_cm = has_listened = false;
	waiter_forget();
}
