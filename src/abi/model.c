#include "abi/model.h"

#include "abi/identity.h"

#include <stdio.h>
#include <strings.h>

const struct model_traits models[MODELS] = {
	[MODEL_SOFTHCA] = { "libsofthca.so", "tree", "softhca", "softhca", "softhca",
			    FIRMWARE_VERSION, VENDOR_ID, PCI_VENDOR, PART_ID },
	[MODEL_MLX5] = { "libsofthca-mlx5.so", "tree-mlx5", "mlx5_", "mlx5_core", "MT4119",
			 TEXT(MLX5_FIRMWARE_MAJOR) "." TEXT(MLX5_FIRMWARE_MINOR) "." TEXT(
				 MLX5_FIRMWARE_BUILD),
			 0x02c9, 0x15b3, 0x1017, true },
};

struct device_name model_device_name(enum model model, const char *any_name)
{
	size_t end = strnlen(any_name, sizeof(struct device_name)), start = end;
	struct device_name name;

	while (start && any_name[start - 1] >= '0' && any_name[start - 1] <= '9')
		start--;
	snprintf(name.text, sizeof(name.text), "%.8s%.*s", models[model].name_prefix,
		 (int)min_u64(end - start, 4), any_name + start);
	return name;
}

bool model_names_device(const char *text, size_t length, const char *any_name)
{
	for (enum model model = 0; model < MODELS; model++) {
		struct device_name name = model_device_name(model, any_name);

		if (strlen(name.text) == length && !strncasecmp(name.text, text, length))
			return true;
	}
	return false;
}
