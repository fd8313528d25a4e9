/* What the parts of sysfs.h share: writing the tree, and where an adapter is in it. */
#pragma once

#include "abi/identity.h"
#include "manager/sysfs/sysfs.h"

/* These take the adapter's place among those that the program sees. */
#define PCI_ADDRESS PCI_DOMAIN ":00:%02x.0"
#define PCI_FUNCTION "devices/pci" PCI_DOMAIN ":00/" PCI_ADDRESS

#define PATH_BYTES 256

/* Writes files under one directory at a time, and keeps the first error. */
struct builder {
	int root, error;
	const struct sysfs *sysfs;
	enum model model;
	char directory[PATH_BYTES];
};

/* Makes the directory if need be. */
PRINTF_LIKE(2, 3) void tree_enter(struct builder *builder, const char *format, ...);
struct sysfs_path tree_path(const struct builder *builder, const char *name);

/* A file of text, with its newline; one of bytes; and a symbolic link. */
PRINTF_LIKE(3, 4) void tree_put(struct builder *builder, const char *name, const char *format, ...);
void tree_put_bytes(struct builder *builder, const char *name, const void *bytes, size_t length);
PRINTF_LIKE(3, 4)
void tree_point(struct builder *builder, const char *name, const char *format, ...);

/* In pci.c. */
void pci_build_function(struct builder *builder, uint32_t position, const struct device *device);
void pci_list_hosts_devices(struct builder *builder);
