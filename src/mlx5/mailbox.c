#include "mlx5/mailbox.h"

#define HEADER_BYTES 16

enum { OUT_STATUS = FIELD(0x0, 8), OUT_SYNDROME = FIELD(0x20, 32) };

static const struct status {
	const char *name;
	int error;
	uint8_t code;
} statuses[] = {
	{ "BAD_PARAM", EINVAL, 0x03 },	   { "BAD_OP", EOPNOTSUPP, 0x02 },
	{ "BAD_SYS_STATE", EIO, 0x04 },	   { "BAD_RESOURCE", ENOENT, 0x05 },
	{ "RESOURCE_BUSY", EBUSY, 0x06 },  { "EXCEED_LIM", ENOMEM, 0x08 },
	{ "BAD_RES_STATE", EBADFD, 0x09 }, { "BAD_INPUT_LEN", EMSGSIZE, 0x50 },
};

static const struct command_entry *search(const struct command_entry *const *tables,
					  uint32_t opcode)
{
	for (; *tables; tables++)
		for (const struct command_entry *entry = *tables; entry->name; entry++)
			if (entry->opcode == opcode)
				return entry;
	return NULL;
}

static const struct command_entry *find_entry(const struct command *command)
{
	static const struct command_entry *const tables[] = { device_commands,	 queue_commands,
							      qp_commands,	 key_commands,
							      ethernet_commands, NULL };
	const struct fw_guest *guest = command->firmware->guest;
	uint32_t opcode = field_get(command->in, IN_OPCODE);

	return (guest ? search(guest->commands, opcode) : NULL) ?: search(tables, opcode);
}

static int refuse_opcode(const struct command *command)
{
	return refuse_field(-EOPNOTSUPP, command->in, IN_OPCODE, "which the device does not have");
}

static int check_class(const struct command_entry *entry, const struct mailbox *mailbox,
		       const uint8_t *in)
{
	static const char *const names[] = { "a general command", "a command that creates",
					     "a command that modifies", "a query of an object" };
	const struct fw_object *object = mailbox->object;

	if (entry->class != mailbox->class)
		return refuse(-EINVAL, "%s is %s, not %s", entry->name, names[entry->class],
			      names[mailbox->class]);
	if (entry->class < COMMAND_MODIFY)
		return 0;
	if (object->kind != entry->kind)
		return refuse(-EINVAL, "%s is for a %s, and the handle is of a %s", entry->name,
			      fw_kind_name(entry->kind), fw_kind_name(object->kind));
	/* A flow counter's number is elsewhere, and its handler checks it. */
	if (object->kind != FW_FLOW_COUNTER && field_get(in, IN_NUMBER) != object->number)
		return refuse(-EINVAL, "%s names %s %#x, and the handle is of %#x", entry->name,
			      fw_kind_name(object->kind), field_get(in, IN_NUMBER), object->number);
	return fw_is_inherited(object)
		       ? refuse(-EIO, "the %s belongs to the parent of this forked process",
				fw_kind_name(object->kind))
		       : 0;
}

static int run(const struct command_entry *entry, struct command *command)
{
	if (command->in_length < entry->least_input)
		return refuse(-EMSGSIZE, "it has %zu bytes, and needs %u", command->in_length,
			      entry->least_input);
	if (entry->class == COMMAND_DESTROY)
		return fw_destroy(command->object);
	if (entry->class != COMMAND_CREATE)
		return entry->handler(command);
	if (!(command->object =
		      fw_create(command->firmware, command->context, entry->kind, entry->size)))
		return refuse_as(-ENOMEM);

	int ret = entry->handler(command);

	if (ret)
		fw_destroy(command->object);
	else if (!field_get(command->out, OUT_NUMBER))
		field_put(command->out, OUT_NUMBER, command->object->number);
	return ret;
}

/* A syndrome stands for the place in the firmware that has refused, and so here for the command. */
static int answer_error(const struct command_entry *entry, struct command *command, int error)
{
	const struct status *status = statuses;

	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
		if (statuses[i].error == -error)
			status = &statuses[i];
	memset(command->out, 0, COMMAND_OUTPUT_BYTES);
	field_put(command->out, OUT_STATUS, status->code);
	field_put(command->out, OUT_SYNDROME,
		  field_get(command->in, IN_OPCODE) << 8 | status->code);
	return refuse(-EREMOTEIO, "%s gets the status %s: %s", entry ? entry->name : "the command",
		      status->name, explain_reason());
}

static int execute(struct command *command, struct mailbox *mailbox)
{
	const struct command_entry *entry = find_entry(command);
	int ret = context_enter(command->context)
			  ?: entry ? check_class(entry, mailbox, command->in)
				   : 0;

	if (ret)
		return ret;
	ret = entry ? run(entry, command) : refuse_opcode(command);
	if (ret)
		ret = answer_error(entry, command, ret);
	else
		mailbox->object = command->object;
	memset(mailbox->out, 0, mailbox->out_length);
	memcpy(mailbox->out, command->out, min_u64(mailbox->out_length, COMMAND_OUTPUT_BYTES));
	return ret;
}

int mailbox_execute(struct firmware *firmware, struct context *context, struct mailbox *mailbox)
{
	if (mailbox->in_length < HEADER_BYTES || mailbox->out_length < HEADER_BYTES ||
	    mailbox->in_length > MAX_COMMAND_BYTES)
		return refuse(
			-EINVAL,
			"a command has %zu bytes and its answer %zu, and each must have %u to %u",
			mailbox->in_length, mailbox->out_length, HEADER_BYTES, MAX_COMMAND_BYTES);

	uint8_t *in = calloc(1, max_u64(mailbox->in_length, COMMAND_LEAST_INPUT)),
		*out = calloc(1, COMMAND_OUTPUT_BYTES);
	int ret = in && out
			  ? execute(&(struct command){ firmware, context,
						       memcpy(in, mailbox->in, mailbox->in_length),
						       mailbox->in_length, out, mailbox->object },
				    mailbox)
			  : refuse_memory("a command");

	free(in);
	free(out);
	return ret;
}

static int run_for_guest(const struct command_entry *entry, struct command *command)
{
	struct fw_guest *guest = command->firmware->guest;
	int ret = context_enter(command->context) ?: guest->admit(guest, entry);

	if (!ret && entry->class >= COMMAND_MODIFY &&
	    !(command->object =
		      command_find(command, entry->kind, "IN_NUMBER",
				   field_get(command->in, entry->number_field ?: IN_NUMBER))))
		return refuse_as(-ENOENT);
	return ret ?: run(entry, command);
}

int mailbox_execute_for_guest(struct command *command)
{
	const struct command_entry *entry = find_entry(command);
	int ret = entry ? run_for_guest(entry, command) : refuse_opcode(command);

	return ret ? answer_error(entry, command, ret) : 0;
}
