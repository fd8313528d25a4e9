#include "mem/address_space.h"

#include "mem/memlock.h"
#include "mem/pages.h"

struct pinned {
	struct claim claim;
	uint64_t charged_bytes;
};

static int pin(const struct key_record *wanted, struct claim **result)
{
	int64_t charged = memlock_charge(wanted->address, wanted->length, wanted->access);

	if (charged < 0)
		return (int)charged;

	struct pinned *pinned = malloc(sizeof(*pinned));
	int ret = pinned ? pages_claim(&pinned->claim, wanted->address, wanted->length,
				       wanted->access)
			 : refuse_memory("a region");

	if (ret) {
		memlock_refund((uint64_t)charged);
		free(pinned);
		return ret;
	}
	pinned->charged_bytes = (uint64_t)charged;
	*result = &pinned->claim;
	return 0;
}

static void unpin(struct claim *claim)
{
	struct pinned *pinned = container_of(claim, struct pinned, claim);

	pages_release(claim);
	memlock_refund(pinned->charged_bytes);
	free(pinned);
}

const struct address_space process_memory = { pin, unpin, claims_open_key, claims_drop_key };
