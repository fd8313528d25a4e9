/* The commands that start and stop the function, and those that end any object. */
#include "abi/model.h"
#include "hca/multicast.h"
#include "mlx5/capabilities.h"
#include "mlx5/rings.h"
#include "pci/capabilities.h"
#include "pci/commands.h"
#include "pci/port.h"
#include "pci/teardown.h"

static struct function_settings *settings_of(const struct command *command)
{
	return &function_of(command->context)->settings;
}

/* A kernel that has crashed into another has ended nothing. */
static int enable(struct command *command)
{
	teardown_objects(function_of(command->context));
	settings_of(command)->page_count = 0;
	settings_of(command)->state = FUNCTION_ENABLED;
	return 0;
}

static int start(struct command *command)
{
	struct function_settings *settings = settings_of(command);

	if (settings->state != FUNCTION_ENABLED)
		return refuse(-EIO, settings->state ? "it has been given already"
						    : "ENABLE_HCA must come first");
	settings->state = FUNCTION_RUNNING;
	settings->is_port_down = false;
	settings->port.has_driver = true;
	port_publish(function_of(command->context));
	return 0;
}

static int tear_down(struct command *command)
{
	teardown_objects(function_of(command->context));
	return 0;
}

static int disable(struct command *command)
{
	tear_down(command);
	settings_of(command)->state = FUNCTION_DISABLED;
	return 0;
}

/* SET_HCA_CAP can only ask for less than there is, which costs nothing to keep. */
static int accept_as_it_is(UNUSED struct command *command)
{
	return 0;
}

static int query_interface(struct command *command)
{
	PUT(command->out, IS(current_issi, 0x50, 16, 1), IS(supported_issi_dw0, 0x360, 32, 1 << 1));
	return 0;
}

static int set_interface(struct command *command)
{
	enum { IN_CURRENT_ISSI = FIELD(0x50, 16) };

	return field_get(command->in, IN_CURRENT_ISSI) == 1
		       ? 0
		       : bad_field(command->in, IN_CURRENT_ISSI, "and the device has only 1");
}

static int query_pages(struct command *command)
{
	enum { FOR_BOOT = 1, FOR_INIT };
	uint32_t stage = field_get(command->in, IN_OP_MOD);

	PUT(command->out, IS(num_pages, 0x60, 32,
			     stage == FOR_BOOT	 ? BOOT_PAGES
			     : stage == FOR_INIT ? INIT_PAGES
						 : 0));
	return 0;
}

static int manage_pages(struct command *command)
{
	enum { IN_INPUT_NUM_ENTRIES = FIELD(0x60, 32), OUT_OUTPUT_NUM_ENTRIES = FIELD(0x40, 32) };
	enum { GIVES = 1, TAKES };
	struct function_settings *settings = settings_of(command);
	uint32_t count = field_get(command->in, IN_INPUT_NUM_ENTRIES);
	const uint8_t *given = command->in + OUT_CONTEXT_AT;
	uint8_t *taken = command->out + OUT_CONTEXT_AT;

	if (field_get(command->in, IN_OP_MOD) == TAKES) {
		count = (uint32_t)min_u64(count, settings->page_count);
		field_put(command->out, OUT_OUTPUT_NUM_ENTRIES, count);
		while (count--)
			bytes_put(&taken, sizeof(uint64_t),
				  settings->pages[--settings->page_count]);
	} else if (field_get(command->in, IN_OP_MOD) == GIVES) {
		if (count > ARRAY_SIZE(settings->pages) - settings->page_count)
			return bad_field(command->in, IN_INPUT_NUM_ENTRIES,
					 "which is more than it has asked for");
		while (count--)
			settings->pages[settings->page_count++] =
				bytes_take(&given, sizeof(uint64_t));
	}
	return 0;
}

static int query_adapter(struct command *command)
{
	enum { PSID_AT = 0xf0 };
	static const char board[] = "SOFTHCA";
	uint8_t *adapter = command->out + OUT_CONTEXT_AT;

	PUT(adapter, IS(ieee_vendor_id, 0xc8, 24, models[MODEL_MLX5].vendor_id),
	    IS(vsd_vendor_id, 0xf0, 16, models[MODEL_MLX5].pci_vendor));
	memcpy(adapter + PSID_AT, board, sizeof(board));
	return 0;
}

static int query_special_keys(struct command *command)
{
	uint32_t null = fw_null_key(command->firmware->hca, command->context->device);

	PUT(command->out, IS(dump_fill_mkey, 0x40, 32, null),
	    IS(terminate_scatter_list_mkey, 0xa0, 32, KEY_ENDS_LIST));
	return null ? 0 : refuse_memory("a key");
}

static int allocate_uar(struct command *command)
{
	return guest_give_number(command->object);
}

static int change_membership(struct command *command)
{
	enum { ATTACH_TO_MCG = 0x806 };
	union ibv_gid gid;

	memcpy(&gid, command->in + OUT_CONTEXT_AT, sizeof(gid));
	return (field_get(command->in, IN_OPCODE) == ATTACH_TO_MCG ? multicast_attach
								   : multicast_detach)(
		container_of(command->object, struct fw_qp, object)->qp, &gid);
}

const struct command_entry hca_commands[] = {
	{ 0x100, "QUERY_HCA_CAP", query_guests_capabilities },
	{ 0x101, "QUERY_ADAPTER", query_adapter },
	{ 0x102, "INIT_HCA", start },
	{ 0x103, "TEARDOWN_HCA", tear_down },
	{ 0x104, "ENABLE_HCA", enable },
	{ 0x105, "DISABLE_HCA", disable },
	{ 0x107, "QUERY_PAGES", query_pages },
	{ 0x108, "MANAGE_PAGES", manage_pages },
	{ 0x109, "SET_HCA_CAP", accept_as_it_is },
	{ 0x10a, "QUERY_ISSI", query_interface },
	{ 0x10b, "SET_ISSI", set_interface },
	{ 0x203, "QUERY_SPECIAL_CONTEXTS", query_special_keys },
	{ 0x802, "ALLOC_UAR", allocate_uar, 0, COMMAND_CREATE, FW_UAR, sizeof(struct fw_object) },
	{ 0x806, "ATTACH_TO_MCG", change_membership, 0, COMMAND_MODIFY, FW_QP },
	{ 0x807, "DETACH_FROM_MCG", change_membership, 0, COMMAND_MODIFY, FW_QP },
	{ 0x80d, "NOP", accept_as_it_is },
	{ 0 },
};

/* clang-format off */
#define DESTROY(opcode, name, kind) { opcode, name, NULL, 0, COMMAND_DESTROY, kind }
/* clang-format on */

const struct command_entry destroy_commands[] = {
	DESTROY(0x202, "DESTROY_MKEY", FW_MKEY),
	DESTROY(0x302, "DESTROY_EQ", FW_EQ),
	DESTROY(0x401, "DESTROY_CQ", FW_CQ),
	DESTROY(0x501, "DESTROY_QP", FW_QP),
	DESTROY(0x706, "DESTROY_XRC_SRQ", FW_SRQ),
	DESTROY(0x772, "DEALLOC_Q_COUNTER", FW_Q_COUNTER),
	DESTROY(0x801, "DEALLOC_PD", FW_PD),
	DESTROY(0x803, "DEALLOC_UAR", FW_UAR),
	DESTROY(0x80f, "DEALLOC_XRCD", FW_XRCD),
	DESTROY(0x817, "DEALLOC_TRANSPORT_DOMAIN", FW_TRANSPORT_DOMAIN),
	DESTROY(0x902, "DESTROY_TIR", FW_TIR),
	DESTROY(0x906, "DESTROY_SQ", FW_SQ),
	DESTROY(0x90a, "DESTROY_RQ", FW_RQ),
	DESTROY(0x90e, "DESTROY_RMP", FW_SRQ),
	DESTROY(0x914, "DESTROY_TIS", FW_TIS),
	DESTROY(0x918, "DESTROY_RQT", FW_RQT),
	{ 0 },
};
