/* The path that the suite is running on, where a test must expect what that path does. */
#pragma once

#include "harness.h"

bool is_iwarp(void);
/* InfiniBand, where a port is addressed by its LID. */
bool on_subnet(void);

/* Through libmlx5, on the model of a ConnectX. */
bool on_mlx5(void);

/* RoCE packets or an iWARP stream, and so not shared memory. */
bool by_packets(void);

static inline bool by_stream(void)
{
	return is_iwarp() && by_packets();
}

/* Each skips a test of something that the path does not have. */
void needs_infiniband(const char *feature);
void needs_ethernet(const char *feature);
void needs_shared_memory(void);
void needs_default_model(const char *feature);

/* iWARP has no RNR retry, so there the sides meet once the receives have been posted. */
void pace(struct side *side);

/* What a request gets once the peer has gone. */
enum ibv_wc_status status_without_peer(void);

/* These two give text that lasts until their next call. */
const char *device_name(int device);
const char *device_file(int device, const char *file);

unsigned long long read_number(const char *path);

/* Messages that the first port has dropped for want of a receive. */
unsigned long long receive_drops(void);

/* Where packets take their time, waits until the port has dropped so many. */
void await_receive_drops(unsigned long long count);
