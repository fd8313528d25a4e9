/* What follows an equals sign in a fault. */
#pragma once

#include "abi/injection.h"

#define SIZE_HINT "a size from 1KB to 1GB, such as 64KB"

struct fault {
	struct injection terms; /* but for the device, the link and the seed */
	char target[256]; /* a device or a node, perhaps with a port; hosts, between spaces; or
			     empty */
};

enum value_kind {
	NO_VALUE,
	VALUE_CHANCE,
	VALUE_TIME,
	VALUE_RATE,
	VALUE_SIZE,
	VALUE_STATUS,
	VALUE_VERB,
	VALUE_EVENT,
	VALUE_ERRNO,
	VALUE_OPERATION,
	VALUE_TARGET,
	VALUE_HOSTS,
	VALUE_PROCESS,
	VALUE_QPN,
	VALUE_NTH
};

/* `*number` gets a value that has no place of its own in the fault. */
bool fault_value_parse(enum value_kind kind, char *text, struct fault *fault, uint64_t *number);

bool fault_value_is_unit(const char *text, size_t length);

/* What a value of that kind looks like, for a message. */
const char *fault_value_hint(enum value_kind kind);

/* Gives NULL for a number that has no name, and "" after the last. */
const char *fault_value_name(enum value_kind kind, unsigned number);

/* Compares `length` bytes of the text with a name, as all of a fault's names are compared. */
bool fault_is_word(const char *text, size_t length, const char *word);
