#include "tools/cli/trace_lives.h"

#include "abi/names.h"
#include "tools/cli/inspect_process.h"
#include "util/list.h"

#include <search.h>

/* A message that no receive has matched after so many others has been lost, or is not traced. */
#define MOST_SKIPPED 64

enum queue_kind { SENDS, COMPLETIONS, RECEIVES, SHARED_RECEIVES, MESSAGES };

struct queue {
	uint64_t key;
	struct list lives;
	struct trace_file *file;
};

struct life {
	struct list node;
	struct trace_event posted;
	uint64_t ended_ns; /* 0 until the adapter has done a send */
};

static int by_key(const void *first, const void *second)
{
	const struct queue *a = first, *b = second;

	return (a->key > b->key) - (a->key < b->key);
}

/* Returns NULL without memory. */
static struct list *queue_of(struct trace_lives *lives, enum queue_kind kind, uint64_t number)
{
	struct queue wanted = { (uint64_t)kind << 60 | number }, *queue;
	struct queue **found = tfind(&wanted, &lives->queues, by_key);

	if (found)
		return &(*found)->lives;
	if (!(queue = malloc(sizeof(*queue))))
		return NULL;
	*queue = (struct queue){ wanted.key, .file = lives->file };
	list_init(&queue->lives);
	if (tsearch(queue, &lives->queues, by_key))
		return &queue->lives;
	free(queue);
	return NULL;
}

static struct list *receives_of(struct trace_lives *lives, const struct trace_event *event)
{
	return event->flags & EVENT_IS_OF_SRQ
		       ? queue_of(lives, SHARED_RECEIVES,
				  (uint64_t)(uint32_t)event->pid << 24 | event->srq)
		       : queue_of(lives, RECEIVES, event->qpn);
}

static void begin(struct list *queue, const struct trace_event *event)
{
	struct life *life = queue ? calloc(1, sizeof(*life)) : NULL;

	if (!life)
		return;
	memcpy(&life->posted, event, sizeof(*event));
	list_append(queue, &life->node);
}

static void forget(struct life *life)
{
	list_remove(&life->node);
	free(life);
}

static void add_edge(struct trace_file *file, const struct life *life, const char *phase,
		     uint64_t time_ns, json_t *name, json_t *arguments)
{
	trace_file_add(file, phase, &life->posted, time_ns,
		       json_pack("{sO ss s{so} so*}", "name", name, "cat", "request", "id2",
				 "local", json_sprintf("0x%" PRIx64, file->last_id), "args",
				 arguments));
}

static void end(struct trace_file *file, struct life *life, uint64_t end_ns, const char *status,
		uint32_t length)
{
	const struct trace_event *posted = &life->posted;
	json_t *opcode = posted->kind == EVENT_SEND_POSTED
				 ? inspect_text(posted->name, sizeof(posted->name))
				 : json_string("receive");
	json_t *name = posted->qpn
			       ? json_sprintf("QP %#x %s", posted->qpn, json_string_value(opcode))
			       : json_sprintf("SRQ %u receive", posted->srq);
	json_t *arguments =
		json_pack("{so sI ss}", "wr_id", json_sprintf("%" PRIu64, posted->wr_id), "bytes",
			  (json_int_t)length, "status", status);
	json_t *in_cq = json_string("in the CQ");

	if (posted->far_qpn)
		json_object_set_new(arguments, "to", json_sprintf("QP %#x", posted->far_qpn));
	file->last_id++;
	add_edge(file, life, "b", posted->start_ns, name, arguments);
	if (life->ended_ns && life->ended_ns < end_ns) {
		add_edge(file, life, "b", life->ended_ns, in_cq, NULL);
		add_edge(file, life, "e", end_ns, in_cq, NULL);
	}
	add_edge(file, life, "e", max_u64(end_ns, posted->start_ns), name, NULL);
	json_decref(in_cq);
	json_decref(name);
	json_decref(opcode);
	forget(life);
}

static void end_all(struct trace_file *file, struct list *queue, uint64_t end_ns)
{
	if (!queue)
		return;
	list_for_each(struct life, life, queue, node)
		end(file, life, end_ns, life->ended_ns ? "never polled" : "never completed",
		    life->posted.length);
}

static struct life *oldest_of(struct list *queue)
{
	return queue && !list_empty(queue) ? container_of(queue->next, struct life, node) : NULL;
}

static void end_send(struct trace_lives *lives, const struct trace_event *event)
{
	struct life *life = oldest_of(queue_of(lives, SENDS, event->qpn));
	struct list *completions = queue_of(lives, COMPLETIONS, event->qpn);

	if (!life || life->posted.count != event->count)
		return;
	if (!completions || (!event->result && !(life->posted.flags & EVENT_IS_SIGNALLED))) {
		end(lives->file, life, event->start_ns, "unsignalled", life->posted.length);
		return;
	}
	life->ended_ns = event->start_ns;
	list_remove(&life->node);
	list_append(completions, &life->node);
}

static void poll_send(struct trace_lives *lives, const struct trace_event *event)
{
	struct life *life = oldest_of(queue_of(lives, COMPLETIONS, event->qpn));

	if (life)
		end(lives->file, life, event->start_ns, status_name((unsigned)event->result),
		    life->posted.length);
}

static void add_arrow(struct trace_file *file, const struct trace_event *from,
		      const struct trace_event *to)
{
	json_int_t id = (json_int_t)++file->last_id;

	trace_file_add(file, "s", from, from->start_ns,
		       json_pack("{ss ss sI}", "name", "message", "cat", "message", "id", id));
	trace_file_add(file, "f", to, to->start_ns,
		       json_pack("{ss ss sI ss}", "name", "message", "cat", "message", "id", id,
				 "bp", "e"));
}

/* A datagram names its sender, and has a GRH before it. */
static void match_message(struct trace_lives *lives, const struct trace_event *event)
{
	struct list *messages = queue_of(lives, MESSAGES, event->qpn);
	uint32_t skipped = 0;

	if (!messages || event->result)
		return;
	list_for_each(struct life, life, messages, node) {
		const struct trace_event *sent = &life->posted;

		if (event->far_qpn ? sent->qpn == event->far_qpn &&
					     sent->length + GRH_BYTES == event->length
				   : sent->length == event->length) {
			add_arrow(lives->file, sent, event);
			forget(life);
			return;
		}
		if (++skipped == MOST_SKIPPED) {
			forget(oldest_of(messages));
			return;
		}
	}
}

static void poll_receive(struct trace_lives *lives, const struct trace_event *event)
{
	struct list *receives = receives_of(lives, event);

	match_message(lives, event);
	if (!receives)
		return;
	list_for_each(struct life, life, receives, node) {
		if (life->posted.wr_id == event->wr_id) {
			end(lives->file, life, event->start_ns,
			    status_name((unsigned)event->result), event->length);
			return;
		}
	}
}

void trace_lives_add(struct trace_lives *lives, const struct trace_event *event)
{
	switch (event->kind) {
	case EVENT_SEND_POSTED:
		begin(queue_of(lives, SENDS, event->qpn), event);
		if (event->flags & EVENT_TAKES_RECEIVE && event->far_qpn)
			begin(queue_of(lives, MESSAGES, event->far_qpn), event);
		break;
	case EVENT_SEND_ENDED:
		end_send(lives, event);
		break;
	case EVENT_SEND_POLLED:
		poll_send(lives, event);
		break;
	case EVENT_RECEIVE_POSTED:
		begin(receives_of(lives, event), event);
		break;
	case EVENT_RECEIVE_POLLED:
		poll_receive(lives, event);
		break;
	case EVENT_QP_RESET:
		for (enum queue_kind kind = SENDS; kind <= RECEIVES; kind++)
			end_all(lives->file, queue_of(lives, kind, event->qpn), event->start_ns);
		break;
	default:
		break;
	}
}

static void finish_queue(void *item)
{
	struct queue *queue = item;

	if (queue->key >> 60 != MESSAGES)
		end_all(queue->file, &queue->lives, queue->file->end_ns);
	else
		list_for_each(struct life, life, &queue->lives, node)
			free(life);
	free(queue);
}

void trace_lives_finish(struct trace_lives *lives)
{
	tdestroy(lives->queues, finish_queue);
	lives->queues = NULL;
}
