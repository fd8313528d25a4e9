/*
 * Reaches this process's own registered memory for a request from the network. The program may have
 * unmapped or protected it since, and a remote peer must not be able to crash it by that. Mapped
 * pages are therefore used through a second mapping, and the kernel is asked about the others.
 */
#pragma once

#include "memory/reach.h"

/* Needs the adapter lock. Does nothing the second time. Returns 0 or -ENOMEM. */
int own_start(void);

/* Makes this thread ask the kernel anew. For the start of each batch of packets. */
void own_distrust(void);

/* Brings pages in, and returns whether they can be used. This needs no own_start(). */
bool own_fault_in(uint64_t start, uint64_t end, bool write);

/*
 * On a visit: returns where the span can be used, or NULL. `ahead` says how many bytes after it
 * are about to be used too.
 */
char *own_locate(const struct visit *visit, struct span span, uint32_t ahead, bool write);

/* On a visit at home. The span is not empty, and its tail lands last. */
bool own_write(const struct visit *visit, struct span span, uint32_t ahead, const void *from);

/* Whether a mapping is one of the second ones, and so not the program's. */
bool own_is_second_mapping(uint64_t start);

void own_unmap_withdrawn(void);

/* In the child of a fork. */
void own_forget(void);
