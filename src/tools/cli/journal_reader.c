#include "tools/cli/journal_reader.h"

#include "ipc/journal_feed.h"
#include "tools/cli/report.h"
#include "util/os.h"

/* The program inherits the attachment's own connection, and might keep the trace on. */
bool journal_reader_open(struct journal_reader *reader, const struct attachment *attachment,
			 enum journal_use use)
{
	struct control_message message;
	struct message_fds fds = { 0 };
	struct fabric *fabric = NULL;
	int ret = reader->socket = control_connect(attachment->directory);

	reader->start_ns = os_now_ns();
	if (ret >= 0 && !(ret = control_hello(reader->socket, &message, &fabric))) {
		munmap(fabric, sizeof(*fabric));
		ret = control_call(reader->socket, CONTROL_REQUEST(CONTROL_JOURNAL, .count = use),
				   NULL, &fds);
	}
	if (ret || !(reader->journal = journal_map(&fds)))
		return fail(false, "cannot begin to record: %s", strerror(ret ? -ret : ENOMEM));
	reader->first_event = reader->journal->event_count;
	reader->first_finding = reader->journal->finding_count;
	return true;
}

void journal_reader_close(struct journal_reader *reader)
{
	if (!reader->journal)
		return;
	munmap((void *)reader->journal, sizeof(*reader->journal));
	os_close(&reader->socket);
	reader->journal = NULL;
}
