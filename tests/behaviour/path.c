#include "path.h"

#include <stdio.h>

static bool is_set(const char *variable, const char *value)
{
	const char *found = getenv(variable);

	return found && !strcmp(found, value);
}

bool is_iwarp(void)
{
	return is_set("SOFTHCA_LINK", "iwarp");
}

bool on_subnet(void)
{
	return is_set("SOFTHCA_LINK", "ib");
}

bool on_mlx5(void)
{
	return is_set("SOFTHCA_MODEL", "mlx5");
}

bool by_packets(void)
{
	return is_set("SOFTHCA_PATH", "wire");
}

static void skip_if(bool is_lacking, const char *link, const char *feature)
{
	char reason[128];

	snprintf(reason, sizeof(reason), "%s has no %s", link, feature);
	if (is_lacking)
		skip_because(reason);
}

void needs_infiniband(const char *feature)
{
	skip_if(is_iwarp(), "iWARP", feature);
}

void needs_ethernet(const char *feature)
{
	skip_if(on_subnet(), "InfiniBand", feature);
}

void needs_default_model(const char *feature)
{
	skip_if(on_mlx5(), "libmlx5", feature);
}

void needs_shared_memory(void)
{
	if (by_packets())
		skip_because("only on shared memory does the poster do the responder's work");
}

void pace(struct side *side)
{
	if (is_iwarp())
		meet(side);
}

enum ibv_wc_status status_without_peer(void)
{
	return is_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR;
}

const char *device_name(int device)
{
	static char name[32];

	snprintf(name, sizeof(name), "%s%d", on_mlx5() ? "mlx5_" : "softhca", device);
	return name;
}

const char *device_file(int device, const char *file)
{
	static char path[256];

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/%s", device_name(device), file);
	return path;
}

unsigned long long read_number(const char *path)
{
	char text[64] = "";
	FILE *file = fopen(path, "r");

	assert_non_null(file);
	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 0);
}

unsigned long long receive_drops(void)
{
	return read_number(device_file(0, "ports/1/hw_counters/out_of_buffer"));
}

void await_receive_drops(unsigned long long count)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     by_packets() && receive_drops() < count;)
		assert_true(now_ms() < deadline_ms);
}
