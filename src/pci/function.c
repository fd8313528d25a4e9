#include "pci/function.h"

#include "diag/calls.h"
#include "mlx5/eqe.h"
#include "mlx5/rings.h"
#include "pci/bar.h"
#include "pci/commands.h"
#include "pci/config.h"
#include "pci/eq.h"
#include "pci/flow_rules.h"
#include "pci/mads.h"
#include "pci/neighbours.h"
#include "pci/teardown.h"

static int enter(UNUSED struct context *context)
{
	return 0;
}

/* A driver learns of a fatal error from the health buffer. */
static void raise_event(struct context *context, struct object *object, enum ibv_event_type type,
			uint32_t port)
{
	struct function *function = function_of(context);
	const struct fw_object *source = object ? eqe_source(&function->firmware, object) : NULL;
	struct eqe eqe;

	if ((object ? source != NULL : port == 1) && eqe_describe(&eqe, source, type, port))
		eq_post(eq_for_event(function, eqe.type), &eqe);
}

static void notify(struct cq *cq)
{
	struct function *function = function_of(cq->object.context);
	const struct fw_object *source = eqe_source(&function->firmware, &cq->object);
	struct eqe eqe;

	eqe_describe_completion(&eqe, source);
	eq_post(function->guest.eqs[container_of(source, struct fw_cq, object)->eqn], &eqe);
}

static void unplug(struct context *context)
{
	function_of(context)->is_unplugged = true;
}

static int32_t count_unacknowledged(UNUSED const struct object *object)
{
	return 0;
}

static int find_silent_channel(UNUSED const struct cq *cq)
{
	return -1;
}

const struct front_end function_front_end = { enter,  raise_event,	    notify,
					      unplug, count_unacknowledged, find_silent_channel };

static int meet_fault(struct function *function, const char *name)
{
	struct session *session = function_session(function);
	enum verb verb = 0;

	while (verb < VERB_COUNT && strcmp(verb_name(verb), name) != 0)
		verb++;
	if (verb == VERB_COUNT)
		return 0;

	int ret = calls_enter_device(session, verb, (int32_t)function->context.device, 0);

	calls_leave(session, verb, ret);
	return ret;
}

static int admit(struct fw_guest *guest, const struct command_entry *entry)
{
	struct function *function = container_of(guest, struct function, guest);

	if (entry->class == COMMAND_CREATE && function->settings.state != FUNCTION_RUNNING)
		return refuse(-EIO, "INIT_HCA must come first");
	return debugging(function_session(function)) ? meet_fault(function, entry->name) : 0;
}

int function_init(struct function *function, struct hca *hca, uint32_t device)
{
	static const struct command_entry *const commands[] = {
		hca_commands,	     eq_commands,  port_commands,    register_commands,
		flow_table_commands, xrc_commands, destroy_commands, NULL
	};

	context_init(&function->context, hca, device);
	function->firmware.hca = hca;
	function->guest.commands = commands;
	function->guest.mads = &mads_transport;
	function->guest.frames = &neighbours_transport;
	function->guest.admit = admit;
	config_reset(function);
	return guest_init(&function->guest, &function->firmware, &function->context)
		       ?: flow_rules_init(function);
}

void function_reset(struct function *function)
{
	teardown_and_forget(function);
	config_reset(function);
}

/* One that a fault has unplugged answers nothing, and comes back with its firmware reset. */
static bool is_plugged(struct function *function)
{
	if (function->is_unplugged && !context_device(&function->context)->is_removed &&
	    !function_session(function)->lost) {
		function->is_unplugged = false;
		teardown_and_forget(function);
	}
	return !function->is_unplugged;
}

static int check_access(enum function_space space, uint64_t offset, uint32_t length)
{
	uint64_t size = space == SPACE_BAR ? BAR_BYTES : CONFIG_BYTES;

	return offset > size || length > size - offset
		       ? refuse(-EINVAL,
				"%u bytes at %#" PRIx64 " are outside the function's space", length,
				offset)
		       : 0;
}

int function_read(struct function *function, enum function_space space, uint64_t offset,
		  uint8_t *to, uint32_t length)
{
	int ret = check_access(space, offset, length);

	if (ret)
		return ret;
	if (is_plugged(function))
		(space == SPACE_BAR ? bar_read : config_read)(function, (uint32_t)offset, to,
							      length);
	else
		memset(to, 0xff, length);
	return 0;
}

int function_write(struct function *function, enum function_space space, uint64_t offset,
		   const uint8_t *from, uint32_t length)
{
	int ret = check_access(space, offset, length);

	if (!ret && is_plugged(function))
		(space == SPACE_BAR ? bar_write : config_write)(function, (uint32_t)offset, from,
								length);
	neighbours_answer(function);
	return ret;
}
