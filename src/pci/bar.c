#include "pci/bar.h"

#include "abi/model.h"
#include "mlx5/doorbells.h"
#include "pci/command_queue.h"
#include "pci/eq.h"
#include "pci/teardown.h"
#include "util/os.h"

enum {
	FIRMWARE_REVISION = 0x0,
	COMMAND_REVISION = 0x4,
	COMMAND_QUEUE_HIGH = 0x10,
	COMMAND_QUEUE_LOW = 0x14,
	COMMAND_DOORBELL = 0x18,
	INITIALISING = 0x1fc,
	HEALTH_FIRMWARE = 0x230,
	HEALTH_SEVERITY = 0x238,
	HEALTH_SYNDROME = 0x23c,
	TIMER_HIGH = 0x1000,
	TIMER_LOW = 0x1004,
	HEALTH_COUNTER = 0x1010,
};

/* It shares a register with the command queue's address. */
enum { INTERFACE_FULL, INTERFACE_DISABLED, INTERFACE_RESET = 7 };

#define INTERFACE_SHIFT 8
#define COMMAND_INTERFACE 5
#define CAN_BE_RESET (1U << 30)
#define NEEDS_RESET (1U << 31)
#define SEVERITY_IS_CRITICAL (0xaU << 24)
#define INTERNAL_ERROR (1U << 16)

#define UAR_BYTES (1U << LOG_GUEST_PAGE)
#define UAR_ARM_EQ 0x40
#define UAR_UPDATE_EQ 0x48

uint32_t bar_register(struct function *function, uint32_t offset)
{
	const struct function_settings *settings = &function->settings;
	bool is_dead = function->context.is_dead;

	switch (offset) {
	case FIRMWARE_REVISION:
		return MLX5_FIRMWARE_MINOR << 16 | MLX5_FIRMWARE_MAJOR;
	case COMMAND_REVISION:
		return COMMAND_INTERFACE << 16 | MLX5_FIRMWARE_BUILD;
	case COMMAND_QUEUE_HIGH:
		return (uint32_t)(settings->command_queue >> 32);
	case COMMAND_QUEUE_LOW:
		return (uint32_t)settings->command_queue |
		       (uint32_t)(settings->takes_commands ? INTERFACE_FULL : INTERFACE_DISABLED)
			       << INTERFACE_SHIFT |
		       LOG_COMMAND_SLOTS << 4 | LOG_COMMAND_STRIDE;
	case INITIALISING:
		return CAN_BE_RESET;
	case HEALTH_FIRMWARE:
		return (uint32_t)MLX5_FIRMWARE_MAJOR << 24 | MLX5_FIRMWARE_MINOR << 16 |
		       MLX5_FIRMWARE_BUILD;
	case HEALTH_SEVERITY:
		return is_dead ? NEEDS_RESET | SEVERITY_IS_CRITICAL : 0;
	case HEALTH_SYNDROME:
		return is_dead ? INTERNAL_ERROR : 0;
	case TIMER_HIGH:
		return (uint32_t)(os_now_ns() >> 32);
	case TIMER_LOW:
		return (uint32_t)os_now_ns();
	case HEALTH_COUNTER:
		return function->health_counter =
			       (function->health_counter + !is_dead) % (1U << 24);
	default:
		return 0;
	}
}

void bar_read(struct function *function, uint32_t offset, uint8_t *to, uint32_t length)
{
	uint32_t value = 0;

	for (uint32_t i = 0; i < length; i++, offset++) {
		if (!i || offset % 4 == 0)
			value = bar_register(function, offset / 4 * 4);
		to[i] = (uint8_t)(value >> (3 - offset % 4) * 8);
	}
}

static void set_interface(struct function *function, uint32_t value)
{
	struct function_settings *settings = &function->settings;
	uint32_t interface = value >> INTERFACE_SHIFT & 7;

	if (interface == INTERFACE_RESET)
		teardown_and_forget(function);
	else if (interface != INTERFACE_FULL)
		teardown_objects(function);
	settings->command_queue =
		settings->command_queue >> 32 << 32 | align_down(value, UAR_BYTES);
	settings->takes_commands = interface == INTERFACE_FULL;
}

/* The doorbells of CQs and of send queues have two words. */
static void ring_uar(struct function *function, uint32_t uar, uint32_t offset, uint32_t value)
{
	uint64_t both = (uint64_t)function->settings.first_half << 32 | value;

	function->settings.first_half = value;
	if (offset == UAR_ARM_EQ || offset == UAR_UPDATE_EQ)
		eq_ring(function, uar, value, offset == UAR_ARM_EQ);
	else if (offset % 8)
		fw_ring_doorbell(&function->firmware, offset - 4, htobe64(both));
}

static void write_register(struct function *function, uint32_t offset, uint32_t value)
{
	struct function_settings *settings = &function->settings;

	if (function->guest.uars[offset / UAR_BYTES])
		ring_uar(function, offset / UAR_BYTES, offset % UAR_BYTES, value);
	else if (offset == COMMAND_DOORBELL && function->config.is_master &&
		 settings->takes_commands)
		command_queue_ring(function, value);
	else if (offset == COMMAND_QUEUE_HIGH)
		settings->command_queue = (uint64_t)value << 32 | (uint32_t)settings->command_queue;
	else if (offset == COMMAND_QUEUE_LOW)
		set_interface(function, value);
}

void bar_write(struct function *function, uint32_t offset, const uint8_t *from, uint32_t length)
{
	for (; offset % 4 == 0 && length >= 4; offset += 4, length -= 4)
		write_register(function, offset, bytes_take32(&from));
}
