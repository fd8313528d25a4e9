#include "pci/command_queue.h"

#include "ipc/explain.h"
#include "mlx5/mailbox.h"
#include "pci/eq.h"
#include "pci/memory.h"

#include <stdlib.h>

#define ENTRY_BYTES (1U << LOG_COMMAND_STRIDE)
#define INLINE_BYTES 16
#define MAX_GUEST_COMMAND_BYTES MIB

enum { ENTRY_TYPE = FIELD(0x0, 8) };
enum { TYPE_IS_PCI = 7, OWNER_AT = ENTRY_BYTES - 1, FIRMWARE_OWNS = 1 };

/* A command, or its answer: the first bytes are in the entry, and the rest in mailboxes. */
static const struct side {
	uint32_t length, first_mailbox, inline_at;
} input = { FIELD(0x20, 32), FIELD(0x40, 64), 0x10 },
  output = { FIELD(0x1c0, 32), FIELD(0x180, 64), 0x20 };

#define MAILBOX_BYTES 0x240
#define MAILBOX_DATA_BYTES 0x200

enum { MAILBOX_NEXT = FIELD(0x1180, 64) };

enum delivery {
	DELIVERED,
	BAD_INPUT_POINTER = 0x4,
	BAD_OUTPUT_POINTER = 0x5,
	INTERNAL_ERROR = 0x6,
	BAD_INPUT_LENGTH = 0x7,
	BAD_OUTPUT_LENGTH = 0x8,
	BAD_TYPE = 0x10,
};

/* Returns false if a mailbox is not in the guest's memory. */
static bool pass(const struct function *function, const uint8_t *entry, const struct side *side,
		 uint8_t *buffer)
{
	uint64_t next = field_get64(entry, side->first_mailbox);

	for (uint32_t done = INLINE_BYTES, length = field_get(entry, side->length); done < length;
	     done += MAILBOX_DATA_BYTES) {
		uint8_t *mailbox = memory_at(function, next, MAILBOX_BYTES);
		size_t part = min_u64(length - done, MAILBOX_DATA_BYTES);

		if (!mailbox)
			return false;
		if (side == &output)
			memcpy(mailbox, buffer + done, part);
		else
			memcpy(buffer + done, mailbox, part);
		next = field_get64(mailbox, MAILBOX_NEXT);
	}
	return true;
}

static bool has_good_length(const uint8_t *entry, const struct side *side)
{
	uint32_t length = field_get(entry, side->length);

	return (length >= INLINE_BYTES / 2 && length <= MAX_GUEST_COMMAND_BYTES) ||
	       refuse(false, "its %s has %u bytes, and must have %d to %llu",
		      side == &input ? "input" : "output", length, INLINE_BYTES / 2,
		      MAX_GUEST_COMMAND_BYTES);
}

static enum delivery execute(struct function *function, uint8_t *entry, uint8_t *in, uint8_t *out)
{
	memcpy(in, entry + input.inline_at, INLINE_BYTES);
	if (!pass(function, entry, &input, in))
		return BAD_INPUT_POINTER;
	if (mailbox_execute_for_guest(&(struct command){ &function->firmware, &function->context,
							 in, field_get(entry, input.length), out }))
		tell(function_session(function), "a guest's command fails");
	memcpy(entry + output.inline_at, out, INLINE_BYTES);
	return pass(function, entry, &output, out) ? DELIVERED : BAD_OUTPUT_POINTER;
}

static enum delivery deliver(struct function *function, uint8_t *entry)
{
	if (field_get(entry, ENTRY_TYPE) != TYPE_IS_PCI)
		return refuse(BAD_TYPE, "its type is %u, not %d", field_get(entry, ENTRY_TYPE),
			      TYPE_IS_PCI);
	if (!has_good_length(entry, &input))
		return BAD_INPUT_LENGTH;
	if (!has_good_length(entry, &output))
		return BAD_OUTPUT_LENGTH;

	uint8_t *in = calloc(1, max_u64(field_get(entry, input.length), COMMAND_LEAST_INPUT));
	uint8_t *out = calloc(1, max_u64(field_get(entry, output.length), COMMAND_OUTPUT_BYTES));
	enum delivery result = INTERNAL_ERROR;

	if (in && out)
		result = execute(function, entry, in, out);
	else
		explain("there is no memory for it");

	free(in);
	free(out);
	return result;
}

/* It works on a copy, as the guest can change the entry at any time. Returns whether it was due. */
static bool serve_slot(struct function *function, uint64_t address)
{
	uint8_t *shared = memory_at(function, address, ENTRY_BYTES), entry[ENTRY_BYTES];

	if (shared && !(__atomic_load_n(&shared[OWNER_AT], __ATOMIC_ACQUIRE) & FIRMWARE_OWNS))
		return false;

	enum delivery result =
		shared ? deliver(function, memcpy(entry, shared, ENTRY_BYTES)) : BAD_INPUT_POINTER;

	if (result)
		tell(function_session(function), "a guest's command is not delivered");
	if (!shared)
		return false;
	memcpy(shared + output.inline_at, entry + output.inline_at, INLINE_BYTES);
	__atomic_store_n(&shared[OWNER_AT], (uint8_t)(result << 1), __ATOMIC_RELEASE);
	return true;
}

void command_queue_ring(struct function *function, uint32_t slots)
{
	/* The command that makes the EQ gets no event there, and nor does the one that ends it. */
	bool has_eq = eq_for_event(function, EQE_COMMANDS);
	uint64_t queue = function->settings.command_queue;
	struct eqe eqe = { .type = EQE_COMMANDS };
	uint32_t done = 0;

	for (uint32_t slot = 0; slot < 1U << LOG_COMMAND_SLOTS; slot++)
		if (slots >> slot & 1 && serve_slot(function, queue + (uint64_t)slot * ENTRY_BYTES))
			done |= 1U << slot;
	field_put(eqe.data, FIELD(0, 32), done);
	if (done && has_eq)
		eq_post(eq_for_event(function, EQE_COMMANDS), &eqe);
}
