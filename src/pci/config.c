#include "pci/config.h"

#include "abi/model.h"
#include "pci/bar.h"
#include "pci/teardown.h"

#include <linux/pci_regs.h>

/* Where the capabilities are, as on the card. */
enum { EXPRESS = 0x60, MSIX = 0x9c, VENDORS = 0xc0 };

/* Within the BAR. */
enum { MSIX_TABLE = 0x4000, MSIX_PENDING = 0x5000 };

/* The vendor's capability is a gateway to spaces of the firmware's. A driver resets through it. */
enum {
	GATEWAY_SPACE = VENDORS + 0x4,
	GATEWAY_COUNTER = VENDORS + 0x8,
	GATEWAY_LOCK = VENDORS + 0xc,
	GATEWAY_ADDRESS = VENDORS + 0x10,
	GATEWAY_DATA = VENDORS + 0x14,
};

enum { SPACE_OF_DUMP = 7, SPACE_OF_LOCKS = 0xa };

#define SPACE_IS_SIZED (1U << 28)
#define SPACE_IS_KNOWN (1U << 29)
#define GATEWAY_FLAG (1U << 31)

#define LINK_OF_16_LANES_AT_8_GT (16 << 4 | 3)

/* Those that are not listed are zeros, and stay so. */
static const struct {
	uint8_t offset;
	uint32_t value, writable;
} words[] = {
	{ PCI_COMMAND, PCI_STATUS_CAP_LIST << 16,
	  PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY | PCI_COMMAND_SERR |
		  PCI_COMMAND_INTX_DISABLE },
	{ PCI_CACHE_LINE_SIZE, 0, 0xff },
	{ PCI_BASE_ADDRESS_0, PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH,
	  (uint32_t)-BAR_BYTES },
	{ PCI_BASE_ADDRESS_1, 0, UINT32_MAX },
	{ PCI_CAPABILITY_LIST, EXPRESS },
	{ PCI_INTERRUPT_LINE, 0, 0xff },
	{ EXPRESS, 2 << 16 | MSIX << 8 | PCI_CAP_ID_EXP },
	{ EXPRESS + PCI_EXP_DEVCAP, PCI_EXP_DEVCAP_FLR | PCI_EXP_DEVCAP_RBER },
	{ EXPRESS + PCI_EXP_DEVCTL, 0, UINT16_MAX },
	{ EXPRESS + PCI_EXP_LNKCAP, LINK_OF_16_LANES_AT_8_GT },
	{ EXPRESS + PCI_EXP_LNKCTL, LINK_OF_16_LANES_AT_8_GT << 16 },
	{ EXPRESS + PCI_EXP_LNKCAP2,
	  PCI_EXP_LNKCAP2_SLS_2_5GB | PCI_EXP_LNKCAP2_SLS_5_0GB | PCI_EXP_LNKCAP2_SLS_8_0GB },
	{ MSIX, (FUNCTION_VECTORS - 1) << 16 | VENDORS << 8 | PCI_CAP_ID_MSIX,
	  (uint32_t)(PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL) << 16 },
	{ MSIX + PCI_MSIX_TABLE, MSIX_TABLE },
	{ MSIX + PCI_MSIX_PBA, MSIX_PENDING },
	{ VENDORS, (GATEWAY_DATA + 4 - VENDORS) << 16 | PCI_CAP_ID_VNDR },
	{ GATEWAY_SPACE, 0, UINT16_MAX },
	{ GATEWAY_LOCK, 0, UINT32_MAX },
	{ GATEWAY_ADDRESS, 0, UINT32_MAX },
	{ GATEWAY_DATA, 0, UINT32_MAX },
};

static uint32_t get(const struct function *function, uint32_t offset)
{
	return le32toh(function->config.words[offset / 4]);
}

static void put(struct function *function, uint32_t offset, uint32_t value)
{
	function->config.words[offset / 4] = htole32(value);
}

void config_reset(struct function *function)
{
	enum { CLASS_ETHERNET = 0x0200, CLASS_INFINIBAND = 0x0207 };
	const struct model_traits *model = &models[MODEL_MLX5];

	memset(&function->config, 0, sizeof(function->config));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		put(function, words[i].offset, words[i].value);
	put(function, PCI_VENDOR_ID, (uint32_t)model->part_id << 16 | model->pci_vendor);
	put(function, PCI_SUBSYSTEM_VENDOR_ID, 1U << 16 | model->pci_vendor);
	put(function, PCI_CLASS_REVISION,
	    (uint32_t)(function_session(function)->subnet ? CLASS_INFINIBAND : CLASS_ETHERNET)
		    << 16);
}

void config_read(struct function *function, uint32_t offset, uint8_t *to, uint32_t length)
{
	if (offset == GATEWAY_COUNTER)
		put(function, offset, get(function, offset) % UINT16_MAX + 1);
	for (; length--; offset++)
		*to++ = offset < sizeof(function->config.words)
				? (uint8_t)(get(function, offset) >> offset % 4 * 8)
				: 0;
}

static void choose_space(struct function *function, uint16_t space)
{
	put(function, GATEWAY_SPACE,
	    space | (space == SPACE_OF_DUMP    ? SPACE_IS_KNOWN | SPACE_IS_SIZED
		     : space == SPACE_OF_LOCKS ? SPACE_IS_KNOWN
					       : 0));
	put(function, GATEWAY_ADDRESS, HEALTH_END);
}

/* The flag asks for a write, and changes when that is done. A dump has the BAR's first bytes. */
static void pass_gateway(struct function *function, uint32_t address)
{
	bool is_lock = (uint16_t)get(function, GATEWAY_SPACE) == SPACE_OF_LOCKS;

	if (address & GATEWAY_FLAG && is_lock)
		function->config.reset_lock = get(function, GATEWAY_DATA);
	if (!(address & GATEWAY_FLAG))
		put(function, GATEWAY_DATA,
		    is_lock ? function->config.reset_lock
			    : bar_register(function, address % HEALTH_END));
	put(function, GATEWAY_ADDRESS, ((address + 4) & ~GATEWAY_FLAG) | (~address & GATEWAY_FLAG));
}

static void act(struct function *function, uint32_t offset, uint32_t old)
{
	uint32_t value = get(function, offset);

	if (offset == PCI_COMMAND) {
		function->config.is_master = value & PCI_COMMAND_MASTER;
		if (old & PCI_COMMAND_MASTER && !function->config.is_master)
			teardown_objects(function);
	} else if (offset == EXPRESS + PCI_EXP_DEVCTL && value & PCI_EXP_DEVCTL_BCR_FLR) {
		teardown_and_forget(function);
		config_reset(function);
	} else if (offset == GATEWAY_SPACE) {
		choose_space(function, (uint16_t)value);
	} else if (offset == GATEWAY_ADDRESS) {
		pass_gateway(function, value);
	}
}

void config_write(struct function *function, uint32_t offset, const uint8_t *from, uint32_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		uint32_t old = get(function, words[i].offset), given = 0, mask = 0;

		for (uint32_t byte = 0; byte < 4; byte++) {
			uint32_t at = words[i].offset + byte - offset;

			given |= at < length ? (uint32_t)from[at] << byte * 8 : 0;
			mask |= at < length ? words[i].writable & 0xffU << byte * 8 : 0;
		}
		if (mask) {
			put(function, words[i].offset, (old & ~mask) | (given & mask));
			act(function, words[i].offset, old);
		}
	}
}
