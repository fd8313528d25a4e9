/* An adapter as a PCI function, with what lspci, hwloc and NCCL read of one. */
#include "manager/sysfs/sysfs_private.h"

#include "util/os.h"

#include <dirent.h>
#include <linux/pci_regs.h>

#define DEVICES "sys/bus/pci/devices"
#define DRIVER "bus/pci/drivers/%s"
#define CLASS_ETHERNET 0x0200
#define CLASS_INFINIBAND 0x0207

static void put_word(uint8_t *config, unsigned offset, uint16_t value)
{
	config[offset] = (uint8_t)value;
	config[offset + 1] = (uint8_t)(value >> 8);
}

static void put_identity(struct builder *builder, uint32_t position, uint16_t class)
{
	const struct model_traits *model = &models[builder->model];
	uint8_t config[PCI_CFG_SPACE_SIZE] = { [PCI_COMMAND] = PCI_COMMAND_MASTER };
	char alias[64];

	put_word(config, PCI_VENDOR_ID, model->pci_vendor);
	put_word(config, PCI_DEVICE_ID, model->part_id);
	put_word(config, PCI_CLASS_DEVICE, class);
	put_word(config, PCI_SUBSYSTEM_VENDOR_ID, model->pci_vendor);
	put_word(config, PCI_SUBSYSTEM_ID, model->part_id);
	tree_put_bytes(builder, "config", config, sizeof(config));
	tree_put(builder, "vendor", "0x%04x", model->pci_vendor);
	tree_put(builder, "device", "0x%04x", model->part_id);
	tree_put(builder, "subsystem_vendor", "0x%04x", model->pci_vendor);
	tree_put(builder, "subsystem_device", "0x%04x", model->part_id);
	tree_put(builder, "class", "0x%04x00", class);
	tree_put(builder, "revision", "0x00");
	snprintf(alias, sizeof(alias), "pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00",
		 model->pci_vendor, model->part_id, model->pci_vendor, model->part_id, class >> 8,
		 class & 0xff);
	tree_put(builder, "modalias", "%s", alias);
	tree_put(builder, "uevent",
		 "DRIVER=%s\nPCI_CLASS=%X00\nPCI_ID=%04X:%04X\nPCI_SUBSYS_ID=%04X:%04X\n"
		 "PCI_SLOT_NAME=" PCI_ADDRESS "\nMODALIAS=%s",
		 model->driver, class, model->pci_vendor, model->part_id, model->pci_vendor,
		 model->part_id, position, alias);
}

/* It has no BAR, and no ROM. */
static void put_resources(struct builder *builder)
{
	static const char none[] = "0x0000000000000000 0x0000000000000000 0x0000000000000000\n";
	char text[PCI_STD_NUM_BARS + 1][sizeof(none) - 1];

	for (size_t i = 0; i < ARRAY_SIZE(text); i++)
		memcpy(text[i], none, sizeof(text[i]));
	tree_put_bytes(builder, "resource", text, sizeof(text));
	tree_put(builder, "irq", "0");
	tree_put(builder, "enable", "1");
}

/* As for a function that is near no NUMA node. */
static void put_place(struct builder *builder)
{
	long cpus = (long)min_u64((uint64_t)sysconf(_SC_NPROCESSORS_ONLN), 800);
	char mask[PATH_BYTES];
	int used = snprintf(mask, sizeof(mask), "%llx", (2ULL << (cpus - 1) % 32) - 1);

	for (long words = (cpus - 1) / 32; words; words--)
		used += snprintf(mask + used, sizeof(mask) - (size_t)used, ",ffffffff");
	tree_put(builder, "local_cpus", "%s", mask);
	tree_point(builder, "local_cpulist", "/sys/devices/system/cpu/online");
	tree_put(builder, "numa_node", "-1");
	tree_put(builder, "max_link_speed", "16.0 GT/s PCIe");
	tree_put(builder, "max_link_width", "16");
	tree_point(builder, "current_link_speed", "max_link_speed");
	tree_point(builder, "current_link_width", "max_link_width");
}

void pci_build_function(struct builder *builder, uint32_t position, const struct device *device)
{
	const uint8_t *mac = device->ports[0].mac;
	char address[16];

	snprintf(address, sizeof(address), PCI_ADDRESS, position);
	tree_enter(builder, DEVICES);
	tree_point(builder, address, "../../../" PCI_FUNCTION, position);
	tree_enter(builder, "sys/" DRIVER, models[builder->model].driver);
	tree_point(builder, address, "../../../../" PCI_FUNCTION, position);

	tree_enter(builder, "sys/" PCI_FUNCTION, position);
	put_identity(builder, position, builder->sysfs->subnet ? CLASS_INFINIBAND : CLASS_ETHERNET);
	put_resources(builder);
	put_place(builder);
	tree_point(builder, "subsystem", "../../../bus/pci");
	tree_point(builder, "driver", "../../../" DRIVER, models[builder->model].driver);

	tree_enter(builder, "sys/" PCI_FUNCTION "/net/%s", position, device->ports[0].netdev);
	tree_put(builder, "address", "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
		 mac[3], mac[4], mac[5]);
	tree_put(builder, "dev_port", "0");
}

/* Programs are shown the tree's list of functions in place of the host's. */
void pci_list_hosts_devices(struct builder *builder)
{
	DIR *entries = opendir("/" DEVICES);
	char target[PATH_BYTES];

	tree_enter(builder, DEVICES);
	for (const struct dirent *entry; entries && (entry = readdir(entries));) {
		ssize_t length = readlinkat(dirfd(entries), entry->d_name, target, sizeof(target));

		if (length > 0)
			tree_point(builder, entry->d_name, "/" DEVICES "/%.*s", (int)length,
				   target);
	}
	if (entries)
		closedir(entries);
}
