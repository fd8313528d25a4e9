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
	uint64_t start, end;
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

/* Whether pages_make_ordinary() could have anything to do. Needs no lock. */
bool pages_any_unusual(void);

/*
 * Before a call that treats shared pages differently: gives back the extents in the range. With
 * `anonymous`, the caller owns the range, and it is made true anonymous memory.
 */
void pages_make_ordinary(uint64_t start, uint64_t end, bool anonymous, bool exclusive);

/* Makes one mapping again of private memory that a move has left in parts. The caller owns it. */
bool pages_rejoin(uint64_t start, uint64_t end);

/* Before a file is cut short: stops peers from mapping it. */
void pages_withdraw_file(int fd, off_t length);
