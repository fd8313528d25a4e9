/* The end of an object of any kind, by its verb or with its context. */
#pragma once

#include "front/verbs/verbs.h"

/* With the adapter lock. Returns 0 or a negative errno, and leaves the handle for verbs_free(). */
int verbs_end(struct object *object);

/* With no lock, if it `may_wait` until the program has acknowledged the object's events. */
void verbs_free(struct object *object, bool may_wait);

/* A verb that destroys one of ours. Gives 0 or an errno. */
#define DESTROY(verb, ours)                                                  \
	({                                                                   \
		int ended = CONTROL(verb, ours, verbs_end(&(ours)->object)); \
		if (!ended)                                                  \
			verbs_free(&(ours)->object, true);                   \
		as_errno(ended);                                             \
	})

/*
 * Frees the handle of a PD, a region or device memory. The object stays, unless an importer has
 * destroyed it.
 */
void verbs_unimport(struct object *object);

/*
 * With the adapter lock, for a context that is being closed. Other processes can import only those
 * of the second.
 */
void verbs_destroy_private_objects(struct context *context);
void verbs_destroy_shared_objects(struct context *context);
