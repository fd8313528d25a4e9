#include "worker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BAND_BYTES 4096
#define BAND_SEED 7

struct region region_create(size_t length)
{
	size_t skew = one_in(2) ? 0 : 8 * (size_t)random_below(BAND_BYTES / 8);
	struct region region = { .length = length,
				 .whole_length = length + 3 * (size_t)BAND_BYTES,
				 .is_on_heap = one_in(4) };
	unsigned access = ALL_RIGHTS | (one_in(10) ? IBV_ACCESS_ON_DEMAND : 0);
	int fd = !region.is_on_heap && one_in(3) ? memfd_create("region", MFD_ALLOW_SEALING) : -1;

	require(fd < 0 || !ftruncate(fd, (off_t)region.whole_length), "ftruncate: %m");
	require(fd < 0 || one_in(2) || !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), "sealing: %m");
	region.whole = region.is_on_heap
			       ? malloc(region.whole_length)
			       : mmap(NULL, region.whole_length, PROT_READ | PROT_WRITE,
				      fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	require(region.whole && region.whole != MAP_FAILED, "no memory");
	region.bytes = region.whole + BAND_BYTES + skew;
	pattern_fill(region.bytes - BAND_BYTES, BAND_BYTES, BAND_SEED);
	pattern_fill(region.bytes + length, BAND_BYTES, BAND_SEED);
	region.mr = VERB(ibv_reg_mr(worker.pd, region.bytes, length, access));
	require(region.mr, "ibv_reg_mr: %m");
	if (fd >= 0)
		close(fd);
	return region;
}

void region_revoke(struct region *region)
{
	MUST(ibv_dereg_mr(region->mr));
	region->mr = NULL;
	region->revoked_digest = digest(region->bytes, region->length);
}

void region_destroy(struct region *region)
{
	if (region->mr)
		MUST(ibv_dereg_mr(region->mr));
	else
		require(digest(region->bytes, region->length) == region->revoked_digest,
			"memory has changed after ibv_dereg_mr");
	pattern_require(region->bytes - BAND_BYTES, BAND_BYTES, BAND_SEED, "the band before");
	pattern_require(region->bytes + region->length, BAND_BYTES, BAND_SEED, "the band after");
	if (region->is_on_heap)
		free(region->whole);
	else
		munmap(region->whole, region->whole_length);
}
