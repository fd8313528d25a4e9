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

struct journal *journal_of(struct session *session)
{
	struct journal *journal = load_acquire(&session->journal), *earlier = NULL;
	struct message_fds fds;

	if (likely(journal) || session->lost ||
	    session_call(session, CONTROL_REQUEST(CONTROL_JOURNAL, .count = JOURNAL_WRITE), NULL,
			 &fds) ||
	    !(journal = journal_map(&fds)))
		return journal;
	if (!atomic_compare_exchange_strong(&session->journal, &earlier, journal))
		munmap(journal, sizeof(*journal));
	return session->journal;
}

void journal_add_finding(struct session *session, const struct finding_record *record)
{
	struct journal *journal = session->fabric->journal_readers ? journal_of(session) : NULL;

	if (!journal)
		return;

	uint32_t place = journal->finding_count++;
	struct finding_record *slot = &journal->findings[place % JOURNAL_FINDINGS];

	memcpy(slot, record,
	       offsetof(struct finding_record, stacks) +
		       record->stack_count * sizeof(*record->stacks));
	store_release(&slot->stamp, place + 1);
}
