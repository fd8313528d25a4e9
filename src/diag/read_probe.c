#include "diag/read_probe.h"

#include "diag/finding.h"
#include "proto/crc.h"

#define PROBES_OF_A_PLACE 4
#define MOST_BYTES (64 * KIB)

/* How long the target is given to act on the message. */
#define PATIENCE_NS (20 * NS_PER_MS)
#define LOOK_AGAIN_NS (200 * NS_PER_US)

struct probe {
	struct peer *target;  /* held */
	struct ibv_sge range; /* with the rkey */
	struct key_use use;
	uint64_t address; /* as the target has it */
	uint32_t crc;
	const struct stack *read_at, *message_at;
	struct entry_text read, message;
};

const struct entry *read_probe_entry;

static struct probe *open_probe;
static THREAD_LOCAL struct probe *polled_probe;

static bool sum_up(const struct probe *probe, uint32_t *crc)
{
	uint8_t *bytes = malloc(probe->range.length);
	struct span span;
	struct visit *visit = bytes ? visit_begin(probe->target->session, probe->target->id) : NULL;
	bool is_read = visit &&
		       !key_resolve(probe->target->arena, probe->use, probe->range, &span) &&
		       !span_is_indirect(span) && !reach_read(visit, probe->target, span, bytes);

	if (visit)
		visit_end(visit);
	if (is_read)
		*crc = crc32_castagnoli(0, bytes, probe->range.length);
	free(bytes);
	return is_read;
}

static void destroy(struct probe *probe)
{
	peer_put(probe->target);
	free(probe);
}

bool read_probe_is_due(const struct entry *read)
{
	return !read_probe_entry && read->posted_at->probes < PROBES_OF_A_PLACE;
}

bool read_probe_begin(struct entry *read, const struct entry *message)
{
	struct peer *target = read->tracker->far_end.peer;
	const struct key_record *record = target ? key_find(target->arena, read->rkey) : NULL;
	struct probe *probe = record ? malloc(sizeof(*probe)) : NULL;

	read->posted_at->probes++;
	if (!probe)
		return false;
	peer_hold(target);
	*probe = (struct probe){ target,
				 { read->remote_address - record->address + record->iova,
				   (uint32_t)min_u64(read->remote_length, MOST_BYTES), read->rkey },
				 { record->pd, record->qpn, IBV_ACCESS_REMOTE_READ,
				   .only_looks = true },
				 read->remote_address,
				 .read_at = read->posted_at,
				 .message_at = message->posted_at,
				 entry_text(read),
				 entry_text(message) };
	if (!sum_up(probe, &probe->crc)) {
		destroy(probe);
		return false;
	}
	open_probe = probe;
	read_probe_entry = read;
	return true;
}

void read_probe_note_write(uint64_t target)
{
	if (unlikely(read_probe_entry) && read_probe_entry->tracker->target == target)
		read_probe_end(false);
}

void read_probe_end(bool is_polled)
{
	if (is_polled && !polled_probe)
		polled_probe = open_probe;
	else
		destroy(open_probe);
	read_probe_entry = NULL;
}

static COLD void finish(struct probe *probe)
{
	uint64_t end_ns = os_now_ns() + PATIENCE_NS;
	uint32_t crc = probe->crc;

	while (sum_up(probe, &crc) && crc == probe->crc && os_now_ns() < end_ns)
		os_sleep_ns(LOOK_AGAIN_NS);
	if (crc != probe->crc)
		finding_report(
			probe->target->session,
			(struct finding){
				CHECK_RACE, probe->message_at, { { "posted", probe->read_at } } },
			"after %s, posted here, %s changed the bytes at %#" PRIx64
			" that %s may still have been reading: use IBV_SEND_FENCE, or wait for the "
			"read's completion",
			probe->message.text, process_text(probe->target->member).text,
			probe->address, probe->read.text);
	destroy(probe);
}

void read_probe_finish(void)
{
	if (likely(!polled_probe))
		return;
	finish(polled_probe);
	polled_probe = NULL;
}

void read_probe_forget(void)
{
	read_probe_entry = NULL;
}
