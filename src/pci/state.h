/*
 * A ConnectX-5 as a PCI function, for a guest's kernel. It has the first port of one of the
 * fabric's devices. Whoever uses any of this folder holds the adapter lock.
 */
#pragma once

#include "abi/guest.h"
#include "mlx5/guest.h"
#include "proto/neighbour.h"

#define CONFIG_BYTES 4096
#define BAR_BYTES ((uint64_t)GUEST_UARS << LOG_GUEST_PAGE)
#define FUNCTION_VECTORS 64

/* It asks for these as firmware does, and has no use for them. */
#define BOOT_PAGES 2
#define INIT_PAGES 6

enum function_state { FUNCTION_DISABLED, FUNCTION_ENABLED, FUNCTION_RUNNING };

/* What a reset clears, apart from the configuration space. */
struct function_settings {
	enum function_state state;
	uint64_t command_queue;
	bool takes_commands; /* from when the driver gives that address */
	uint32_t first_half; /* of a doorbell that comes in two */
	uint64_t pages[BOOT_PAGES + INIT_PAGES];
	uint32_t page_count;
	struct guest_port port;
	bool is_port_down; /* by its driver's wish */
	uint32_t frame_bytes;
};

struct function {
	/* Its server sets these. */
	void (*interrupt)(struct function *function, uint32_t vector);
	int mad_socket;

	struct context context;
	struct firmware firmware;
	struct fw_guest guest;
	struct function_settings settings;
	uint32_t health_counter;
	bool is_unplugged;

	struct {
		uint32_t words[64]; /* little-endian */
		uint32_t reset_lock;
		bool is_master; /* of the bus, so that it may reach memory */
	} config;

	/* flow_rules.c's. */
	struct {
		struct list roots;
		struct rule *rules;
		uint32_t count, first_rank;
		struct qp *sink;
	} steering;

	/* neighbours.c's. */
	struct {
		struct qp *host;
		uint8_t answers[4][NEIGHBOUR_MESSAGE_BYTES];
		uint32_t lengths[4], count;
	} neighbours;
};

static inline struct function *function_of(struct context *context)
{
	return container_of(context, struct function, context);
}

static inline struct session *function_session(const struct function *function)
{
	return function->context.session;
}

static inline struct port *function_port(const struct function *function)
{
	return context_device(&function->context)->ports;
}
