#include "diag/entry.h"

#include "diag/object_text.h"

struct entry_text entry_text(const struct entry *entry)
{
	const struct qp *qp = entry->tracker->qp;
	struct entry_text name;

	snprintf(name.text, sizeof(name.text), "the %s %s on %s",
		 entry->is_receive ? "receive" : opcodes[entry->opcode].name,
		 qp_request_text(entry->wr_id, !entry->is_receive && qp && qp->ring).text,
		 object_text(entry->tracker->object).text);
	return name;
}
