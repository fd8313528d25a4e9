/*
 * What the firmware has for a guest's kernel, which gives physical addresses where a program gives
 * a umem. Callers hold the adapter lock.
 */
#pragma once

#include "hca/mkey.h"
#include "hca/xrc.h"
#include "mlx5/firmware.h"

/* It bounds the host's memory that a guest can take up. */
#define MAX_GUEST_PAGES (1U << 26)

#define LOG_GUEST_PAGE 12
#define MAX_LOG_GUEST_PAGE 40

/* Their numbers have few bits, or are places in the BAR. */
#define GUEST_UARS 8192
#define FIRST_GUEST_UAR 16
#define GUEST_EQS 256
#define GUEST_Q_COUNTERS 256

struct fw_xrcd {
	struct fw_object object;
	struct xrcd xrcd;
};

struct command_entry;

struct fw_guest {
	/* The PCI function sets these. */
	const struct command_entry *const *commands; /* before the usual ones; NULL ends them */
	const struct transport *mads, *frames;
	int (*admit)(struct fw_guest *guest, const struct command_entry *entry);

	struct pd pd;	     /* of the queues that name none */
	struct mkey memory;  /* all of it, for the adapter's own use */
	uint64_t page_count; /* in its keys and rings */
	struct fw_object *uars[GUEST_UARS], *eqs[GUEST_EQS], *q_counters[GUEST_Q_COUNTERS];
};

/* Returns 0 or a negative errno. It lasts as the process does. */
int guest_init(struct fw_guest *guest, struct firmware *firmware, struct context *context);

/* The place that an object of this kind and number has, or NULL if it has none. */
struct fw_object **guest_place(struct fw_guest *guest, enum fw_kind kind, uint32_t number);

/* For a new UAR, EQ or queue counter. Returns 0 or -ENOMEM. */
int guest_give_number(struct fw_object *object);

/* mkey_init_pages() and mkey_fini(), within the guest's limit. */
int guest_key_init(struct fw_guest *guest, struct mkey *mkey, struct pd *pd, uint32_t page_count);
int guest_key_fini(struct fw_guest *guest, struct mkey *mkey);

/* A ring's pages, as a command lists them. */
struct page_list {
	const uint8_t *addresses;
	uint32_t count, log_size;
};

/* Gives the object a `ring_key` for them. Returns the first's address, or 0 with the reason. */
uint64_t guest_list_ring(struct fw_object *object, struct page_list pages);
void guest_drop_ring_key(struct firmware *firmware, struct mkey *key);
