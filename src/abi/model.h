/* What differs between the kinds of device that a program can be shown. One fabric has both. */
#pragma once

#include "abi/fabric.h"

enum model { MODEL_SOFTHCA, MODEL_MLX5, MODELS };

struct model_traits {
	const char *library, *tree; /* that a program is given */
	const char *name_prefix, *driver, *hca_type, *firmware;
	uint32_t vendor_id;
	uint16_t pci_vendor, part_id;
	bool has_device_numbers; /* else each node stands for /dev/null, and has its number */
};

extern const struct model_traits models[MODELS];

/* The version of a ConnectX-5's firmware that the model is of. */
#define MLX5_FIRMWARE_MAJOR 16
#define MLX5_FIRMWARE_MINOR 35
#define MLX5_FIRMWARE_BUILD 1000

/* As in Linux. */
#define UVERBS_MAJOR 231
#define UVERBS_FIRST_MINOR 192

struct device_name {
	char text[sizeof(((struct device *)0)->name)];
};

/* A device has the same number in each model's name for it. */
struct device_name model_device_name(enum model model, const char *any_name);
/* Whether the text is some model's name for the device, in any case. */
bool model_names_device(const char *text, size_t length, const char *any_name);
