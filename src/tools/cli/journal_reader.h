/* Reads the fabric's journal while a program runs, for --findings-json and --trace. */
#pragma once

#include "abi/journal.h"
#include "tools/cli/attachment.h"

struct journal_reader {
	const struct journal *journal; /* NULL unless it reads */
	int socket;
	uint64_t first_event, start_ns;
	uint32_t first_finding;
};

/* Returns false after reporting. */
bool journal_reader_open(struct journal_reader *reader, const struct attachment *attachment,
			 enum journal_use use);
void journal_reader_close(struct journal_reader *reader);
