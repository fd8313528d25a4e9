#include "mlx5/firmware.h"

#include "hca/internal.h"
#include "hca/mkey.h"

void *fw_create(struct firmware *firmware, struct context *context, enum fw_kind kind, size_t size)
{
	struct fw_object *object = aligned_alloc(CACHE_LINE, align_up(size, CACHE_LINE));
	int index = object ? table_add(&firmware->objects, memset(object, 0, size),
				       firmware->guest ? MAX_GUEST_OBJECTS : TABLE_CAPACITY)
			   : -1;

	if (index < 0) {
		free(object);
		return refuse(NULL, "there is no memory for a %s", fw_kind_name(kind));
	}
	*object = (struct fw_object){ firmware,
				      context,
				      firmware->hca->session.epoch,
				      kind,
				      (uint32_t)index + 1,
				      (uint32_t)index + 1 };
	return object;
}

int fw_check_unused(const struct fw_object *object)
{
	if (object->users && !fw_is_inherited(object))
		return refuse(-EBUSY, "%s %#x is still used by %u other object%s",
			      fw_kind_name(object->kind), object->number, object->users,
			      object->users == 1 ? "" : "s");
	return 0;
}

/* The child of a fork leaves its parent's objects where they are, as they may name each other. */
int fw_destroy(struct fw_object *object)
{
	if (fw_is_inherited(object))
		return 0;

	int ret = fw_check_unused(object);

	if (ret || (object->end && ((object->core && (ret = object_check_unused(object->core))) ||
				    (ret = object->end(object)))))
		return ret;
	if (object->forget)
		object->forget(object);
	for (enum fw_pin pin = 0; pin < FW_PINS; pin++)
		fw_unpin(object, pin);
	if (object->firmware->guest)
		object->firmware->on_destroy(object);
	for (unsigned i = 0; i < FW_MAX_USED && object->used[i]; i++)
		object->used[i]->users--;
	table_remove(&object->firmware->objects, object->place - 1);
	free(object);
	return 0;
}

void fw_use(struct fw_object *object, struct fw_object *used)
{
	unsigned count = 0;

	while (object->used[count])
		count++;
	assert(count < FW_MAX_USED);
	object->used[count] = used;
	used->users++;
}

void *fw_at(const struct firmware *firmware, enum fw_kind kind, uint32_t place)
{
	struct fw_object *object = table_get(&firmware->objects, place - 1);

	return object && object->kind == kind &&
			       (kind == FW_PD || kind == FW_UAR || !fw_is_inherited(object))
		       ? object
		       : NULL;
}

const char *fw_kind_name(enum fw_kind kind)
{
	static const char *const names[FW_KINDS] = { "PD",
						     "umem",
						     "UAR",
						     "CQ",
						     "SRQ",
						     "QP",
						     "DCT",
						     "mkey",
						     "PSV",
						     "general object",
						     "transport domain",
						     "TIS",
						     "RQ",
						     "SQ",
						     "RQT",
						     "TIR",
						     "flow counter",
						     "flow",
						     "XRC domain",
						     "EQ",
						     "queue counter",
						     "flow table",
						     "flow group" };

	return names[kind];
}

static int pin_region(struct fw_object *object, enum fw_pin pin, uint64_t address, uint64_t length,
		      uint32_t access)
{
	struct pd *pd = internal_pd(object->firmware->hca, object->context->device);
	struct mr *mr = pd ? calloc(1, sizeof(*mr)) : NULL;
	int ret = mr ? mr_init(mr, pd, address, length, address, access) : refuse_memory("a queue");

	if (ret)
		free(mr);
	else
		object->pins[pin] = mr;
	return ret;
}

int fw_pin(struct fw_object *object, enum fw_pin pin, struct span memory, bool is_shared,
	   struct dma_place *place)
{
	if (object->firmware->guest) {
		*place = (struct dma_place){ memory.address, pin == PIN_DOORBELL_RECORD
								     ? object->firmware->memory_key
								     : object->ring_key->mr.key };
		return 0;
	}

	int ret = pin_region(object, pin, memory.address, memory.length,
			     is_shared ? IBV_ACCESS_LOCAL_WRITE : 0);

	if (!ret)
		*place = (struct dma_place){ memory.address, object->pins[pin]->key };
	return ret;
}

void fw_unpin(struct fw_object *object, enum fw_pin pin)
{
	if (object->pins[pin])
		mr_fini(object->pins[pin]);
	free(object->pins[pin]);
	object->pins[pin] = NULL;
}

struct fw_object *fw_show_pd(struct firmware *firmware, struct pd *pd)
{
	struct fw_object *object = fw_create(firmware, pd->object.context, FW_PD, sizeof(*object));

	if (object)
		object->core = &pd->object;
	return object;
}

/* Each queue registers its own part of it, so this only checks the whole. */
int fw_register_umem(struct fw_umem *umem, uint64_t address, uint64_t length, uint32_t access)
{
	int ret = length ? mr_check_access(access) : refuse(-EINVAL, "a umem cannot be empty");

	if (ret || (ret = pin_region(&umem->object, PIN_RING, address, length, 0)))
		return ret;
	fw_unpin(&umem->object, PIN_RING);
	umem->address = address;
	umem->length = length;
	return 0;
}

uint32_t fw_null_key(struct hca *hca, uint32_t device)
{
	struct pd *pd = internal_pd(hca, device);
	struct mr **null = &hca->internal[device % MAX_DEVICES].null;

	if (pd && !*null && (*null = calloc(1, sizeof(**null))) &&
	    mr_init_empty(*null, pd, KEY_NULL)) {
		free(*null);
		*null = NULL;
	}
	return *null ? (*null)->key : 0;
}
