#include "hca/passage.h"

#include "hca/key.h"
#include "hca/translation.h"
#include "mem/own.h"
#include <inttypes.h>

COLD int passage_out_of_reach(void)
{
	return refuse(-EFAULT,
		      "the memory behind a key is unmapped, or the key no longer covers it");
}

int passage_to_memory(struct passage passage, struct span span, void *buffer)
{
	if (passage.atomic)
		return span.address % span.length ? passage_out_of_reach()
						  : reach_atomic(passage.visit, passage.peer, span,
								 passage.atomic, buffer);
	return passage.write ? reach_write(passage.visit, passage.peer, span, buffer)
			     : reach_read(passage.visit, passage.peer, span, buffer);
}

static int pass_pages(struct passage passage, const struct key_record *record, struct span span,
		      char *buffer)
{
	for (struct span run = span; span.length; run = span) {
		if (!translate(passage.peer->arena, record, &run) ||
		    (passage.atomic && run.length < span.length))
			return refuse(-EFAULT,
				      "key %#x leads out of its guest's memory at %#" PRIx64,
				      span.extent, span.address);

		int ret = passage_to_memory(passage, run, buffer);

		if (ret)
			return ret;
		buffer += run.length;
		span.address += run.length;
		span.length -= run.length;
	}
	return 0;
}

int passage_to_region(struct passage passage, const struct key_record *record, struct span span,
		      void *buffer)
{
	struct ibv_sge range = { span.address, span.length, span.extent };

	if (translation_is_needed(passage.peer->arena, record))
		return pass_pages(passage, record, span, buffer);
	if (key_check_use(record, (struct key_use){ record->pd, record->qpn }, range, &span) ||
	    key_has_lost(passage.peer->arena, record, span) ||
	    (span.extent == EXTENT_UNPINNED && passage.peer->is_self &&
	     !own_populate(span.address, span.address + span.length, passage.write)))
		return passage_out_of_reach();
	if (passage.peer->is_self && record->marks & KEY_IS_PROTECTED)
		passage.peer = passage.peer->session->own_view;
	return passage_to_memory(passage, span, buffer);
}
