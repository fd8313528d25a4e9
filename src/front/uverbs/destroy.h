/* The end of an object of any kind, by its method or with its device. Needs uverbs_lock(). */
#pragma once

#include "front/uverbs/call.h"

/* Returns 0 or a negative errno. `reported` may be NULL. */
int uobject_destroy(struct uobject *object, struct ib_uverbs_destroy_cq_resp *reported);

/* The program is about to close its descriptor. */
void uobject_note_close(struct uobject *object);
