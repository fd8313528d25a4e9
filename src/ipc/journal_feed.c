#include "ipc/journal_feed.h"

#include "util/mapping.h"
#include "util/os.h"

struct journal *journal_map(struct message_fds *fds)
{
	struct journal *journal =
		fds->count ? mapping_create_shared(fds->fd[0], 0, sizeof(*journal)) : NULL;

	message_close_fds(fds);
	return journal;
}

/* A new one takes the place of the old, which other threads may still be writing to. */
static COLD struct journal *follow(struct session *session, uint32_t serial)
{
	struct journal *fresh, *old = NULL;
	struct message_fds fds;

	if (session->lost ||
	    session_call(session, CONTROL_REQUEST(CONTROL_JOURNAL, .count = JOURNAL_WRITE), NULL,
			 &fds) ||
	    !(fresh = journal_map(&fds)))
		return NULL;
	if (!atomic_compare_exchange_strong(&session->journal, &old, fresh))
		sys_call(SYS_mremap, fresh, sizeof(*fresh), sizeof(*fresh),
			 MREMAP_MAYMOVE | MREMAP_FIXED, old);
	session->journal_serial = serial;
	return session->journal;
}

struct journal *journal_of(struct session *session)
{
	uint32_t serial = load_acquire(&session->fabric->journal_serial);

	if (serial % 2 == 0)
		return NULL;
	return likely(serial == session->journal_serial) ? session->journal
							 : follow(session, serial);
}

void journal_add_finding(struct session *session, const struct finding_record *record)
{
	struct journal *journal = journal_of(session);

	if (!journal)
		return;

	uint32_t place = journal->finding_count++;
	struct finding_record *slot = &journal->findings[place % JOURNAL_FINDINGS];

	memcpy(slot, record,
	       offsetof(struct finding_record, stacks) +
		       record->stack_count * sizeof(*record->stacks));
	store_release(&slot->stamp, place + 1);
}
