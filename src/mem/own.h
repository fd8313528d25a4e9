/*
 * Reaches this process's own registered memory for a request from the network. The program may have
 * unmapped or protected it since, and a remote peer must not be able to crash it by that. Mapped
 * pages are therefore used through a second mapping, and the kernel is asked about the others.
 */
#pragma once

#include "mem/span.h"

/*
 * For a member that has just shown its presence. Makes the zeroed `view` its `own_view`: itself as
 * another would see it, and so whatever protection its pages have.
 */
void own_start(struct session *session, struct peer *view);

/* Makes this thread ask the kernel anew. For the start of each batch of packets. */
void own_distrust(void);

/* Brings pages in, and returns whether they can be used. This needs no own_start(). */
bool own_populate(uint64_t start, uint64_t end, bool write);

/*
 * On a visit: returns where the span can be used, or NULL. `ahead` says how many bytes after it
 * are about to be used too.
 */
char *own_locate(const struct visit *visit, struct span span, uint32_t ahead, bool write);

/* On a visit at home. The span is not empty, and its tail lands last. */
bool own_write(const struct visit *visit, struct span span, uint32_t ahead, const void *from);

/* Copies to or from a span by its address. Only one that is pinned may be protected. */
bool own_copy(struct span span, char *buffer, bool write);

/* The same for an atomic. The caller has the lock of its word. */
bool own_atomic(struct span span, const struct atomic_request *request, uint64_t *original);

/* Whether a mapping is one of the second ones, and so not the program's. */
bool own_is_second_mapping(const struct peer *view, uint64_t start);
