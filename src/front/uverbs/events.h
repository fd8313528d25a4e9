/* Events, from the adapter to the descriptors that libibverbs and libmlx5 read. */
#pragma once

#include "front/uverbs/objects.h"

/* The verbs front end's, but that an object which DEVX has made tells its subscribers. */
const struct front_end *uverbs_front_end(void);

/* For an object that has had events: how many of them the program has acknowledged. */
struct ib_uverbs_destroy_cq_resp uverbs_acknowledged(const struct uobject *object);

/* Needs no lock. Waits as read() does, and returns the length or a negative errno. */
ssize_t uverbs_read(struct uobject *object, void *buffer, size_t size);
