#include "mlx5/guest.h"

#include <stdlib.h>

#include "hca/internal.h"
#include "util/reason.h"

/* Where a ring's key begins. Any page size divides it. */
#define RING_ADDRESS (1ULL << 62)

static int open_key(struct mkey *mkey, struct mkey_change change)
{
	change.key = mkey->mr.key;
	change.access = IBV_ACCESS_LOCAL_WRITE;
	scoped_mutex(&mkey->mr.object.hca->key_mutex);
	return mkey_change(mkey, &change);
}

static void on_destroy(struct fw_object *object)
{
	struct fw_object **place =
		guest_place(object->firmware->guest, object->kind, object->number);

	guest_drop_ring_key(object->firmware, object->ring_key);
	if (place && *place == object)
		*place = NULL;
}

int guest_init(struct fw_guest *guest, struct firmware *firmware, struct context *context)
{
	struct pd *internal = internal_pd(firmware->hca, context->device);

	if (!internal)
		return refuse_memory("a guest");

	int ret = pd_init(&guest->pd, context)
		       ?: mkey_init_pages(&guest->memory, internal, 0)
		       ?: open_key(&guest->memory, (struct mkey_change){ .length = UINT64_MAX });

	firmware->guest = guest;
	firmware->memory_key = guest->memory.mr.key;
	firmware->on_destroy = on_destroy;
	return ret;
}

struct fw_object **guest_place(struct fw_guest *guest, enum fw_kind kind, uint32_t number)
{
	if (kind == FW_UAR && number < GUEST_UARS)
		return &guest->uars[number];
	if (kind == FW_EQ && number < GUEST_EQS)
		return &guest->eqs[number];
	return kind == FW_Q_COUNTER && number < GUEST_Q_COUNTERS ? &guest->q_counters[number]
								 : NULL;
}

int guest_give_number(struct fw_object *object)
{
	struct fw_object **place;

	for (uint32_t number = object->kind == FW_UAR ? FIRST_GUEST_UAR : 1;
	     (place = guest_place(object->firmware->guest, object->kind, number)); number++) {
		if (!*place) {
			*place = object;
			object->number = number;
			return 0;
		}
	}
	return refuse(-ENOMEM, "the device has no other %s", fw_kind_name(object->kind));
}

int guest_key_init(struct fw_guest *guest, struct mkey *mkey, struct pd *pd, uint32_t page_count)
{
	int ret = guest->page_count + page_count > MAX_GUEST_PAGES
			  ? refuse(-ENOMEM, "a guest's keys and queues may list %u pages in all",
				   MAX_GUEST_PAGES)
			  : mkey_init_pages(mkey, pd, page_count);

	guest->page_count += ret ? 0 : page_count;
	return ret;
}

int guest_key_fini(struct fw_guest *guest, struct mkey *mkey)
{
	uint32_t page_count = mkey->layout->kind == LAYOUT_PAGES ? mkey->layout->max_entries : 0;
	int ret = mkey_fini(mkey);

	guest->page_count -= ret ? 0 : page_count;
	return ret;
}

uint64_t guest_list_ring(struct fw_object *object, struct page_list pages)
{
	struct fw_guest *guest = object->firmware->guest;
	struct mkey *key = calloc(1, sizeof(*key));

	if (key ? guest_key_init(guest, key, guest->memory.mr.pd, pages.count)
		: refuse_memory("a queue")) {
		free(key);
		return 0;
	}
	object->ring_key = key;
	return open_key(key, (struct mkey_change){ .iova = RING_ADDRESS,
						   (uint64_t)pages.count << pages.log_size,
						   .count = pages.count,
						   .pages = pages.addresses,
						   .log_page_size = (uint8_t)pages.log_size })
		       ? 0
		       : RING_ADDRESS;
}

void guest_drop_ring_key(struct firmware *firmware, struct mkey *key)
{
	if (key)
		guest_key_fini(firmware->guest, key);
	free(key);
}
