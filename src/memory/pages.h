/*
 * Decides which pages of a registered range peers may map, and keeps that invisible to the
 * program. `exclusive` says that the progress thread is kept from working meanwhile.
 */
#pragma once

#include "base/list.h"
#include "shm/records.h"

#include <sys/types.h>

/* A region's hold on an extent. */
struct pages_claim {
	struct list node;
	uint64_t start, end, since_ns;
	uint32_t extent; /* 0 if peers copy through the kernel */
	enum page_verdict verdict;
	bool made_extent;
};

/*
 * Checks that the range is mapped, and lets peers map the largest part of it that is safe.
 * `access` has enum ibv_access_flags. Returns 0 or -EFAULT. Both need to be exclusive.
 */
int pages_claim(struct pages_claim *claim, uint64_t start, uint64_t length, uint32_t access);
void pages_release(struct pages_claim *claim);

/* Needs no lock, so that an allocator's calls on other memory never wait for us. */
bool pages_any_moved(uint64_t start, uint64_t end);

/* Before a call that treats shared pages differently: moves back the extents in the range. */
void pages_give_back(uint64_t start, uint64_t end, bool exclusive);

/*
 * After a call has failed on memory that was moved back, and so is in parts or not quite anonymous:
 * makes it one anonymous mapping. The caller owns the range. Returns whether to try again.
 */
bool pages_rejoin(uint64_t start, uint64_t end);

/* Before a file is cut short: stops peers from mapping it. */
void pages_withdraw_file(int fd, off_t length);
