/* Regions that change, that are paged on demand, that are not memory, or that others made. */
#include "link.h"
#include "path.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

static struct ibv_sge part_of(const struct ibv_mr *mr, const void *address, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)address, (uint32_t)length, mr->lkey };
}

PAIR_TEST(region_can_be_registered_again_elsewhere_and_with_other_rights)
{
	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t *elsewhere = new_pages(MIB);

	if (!side->is_a) {
		assert_int_equal(
			ibv_rereg_mr(link.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, PAGE, 0),
			IBV_REREG_MR_ERR_INPUT);
		assert_int_equal(ibv_rereg_mr(link.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
					      elsewhere, MIB, 0),
				 0);
	}

	struct target target = share_region(side, link.mr);

	fill(link.buffer, 5000, 1);
	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 5000),
					 offset_by(target, MIB - 5000)),
				 0);
	meet(side);
	if (!side->is_a) {
		assert_int_equal(ibv_rereg_mr(link.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
					      IBV_ACCESS_REMOTE_READ),
				 0);
		check_filled(elsewhere + MIB - 5000, 5000, 1);
	}
	meet(side);
	if (side->is_a) {
		assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 0, 8), target), 0);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8), target),
				 IBV_WC_REM_ACCESS_ERR);
	}
}

PAIR_TEST(region_on_demand_follows_what_is_mapped)
{
	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t *pages = new_pages(8 * PAGE);

	munmap(pages + 4 * PAGE, 4 * PAGE);

	struct ibv_mr *mr =
		register_memory(&link, pages, 8 * PAGE, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	struct target target = share_region(side, mr);

	assert_ptr_equal(mmap(pages, 6 * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 pages);
	mprotect(pages + 5 * PAGE, PAGE, PROT_READ);
	fill(pages, side->is_a ? 5 * PAGE : 0, 2);
	meet(side);
	if (side->is_a)
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, part_of(mr, pages, 5 * PAGE), target), 0);
	meet(side);
	check_filled(pages, 5 * PAGE, 2);
	mprotect(pages + 5 * PAGE, PAGE, PROT_NONE);
	meet(side);
	if (side->is_a)
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, part_of(mr, pages + 5 * PAGE, 8), target),
			IBV_WC_LOC_PROT_ERR);
	munmap(pages + 5 * PAGE, PAGE);
	link_reconnect(side, &link);
	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8),
					 offset_by(target, 5 * PAGE)),
				 IBV_WC_REM_ACCESS_ERR);
}

PAIR_TEST(region_of_the_whole_address_space_takes_any_buffer)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_mr *all = register_memory(&link, NULL, SIZE_MAX,
					     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
	uint8_t on_stack[100], *untouched = new_pages(4 * PAGE), resident[4];
	struct ibv_sge sge = part_of(all, untouched, 4 * PAGE), pinned = slice(&link, 0, 8);

	assert_int_equal(ibv_advise_mr(link.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 0);
	assert_true(!mincore(untouched, 4 * PAGE, resident) && resident[3] & 1);
	assert_int_equal(ibv_advise_mr(link.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &pinned, 1),
			 EINVAL);
	sge.addr = PAGE;
	assert_int_equal(ibv_advise_mr(link.pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
				       IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			 EFAULT);
	fill(on_stack, sizeof(on_stack), side->is_a);
	post_receive(&link, 1, part_of(all, on_stack, sizeof(on_stack)));
	meet(side);
	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_SEND,
					 part_of(all, on_stack, sizeof(on_stack)),
					 link.peer.memory),
				 0);
	else
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	check_filled(on_stack, sizeof(on_stack), 1);
}

PAIR_TEST(region_that_is_null_gives_zeros_and_keeps_nothing)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_mr *null = ibv_alloc_null_mr(link.pd);

	memset(link.buffer, 7, 9000);
	post_receive(&link, 1, part_of(null, link.buffer, 9000));
	meet(side);
	assert_int_equal(send_slice(&link, 10000, 9000), 0);
	assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).byte_len, 9000);
	assert_int_equal(perform(&link, IBV_WR_RDMA_READ, part_of(null, link.buffer, 9000),
				 offset_by(link.peer.memory, 10000)),
			 0);
	check_all(link.buffer, 9000, 7);
	meet(side);
	assert_int_equal(
		perform(&link, IBV_WR_RDMA_WRITE, part_of(null, NULL, 9000), link.peer.memory), 0);
	meet(side);
	check_all(link.buffer, 9000, 0);
	assert_int_equal(ibv_dereg_mr(null), 0);
}

#define DEVICE_MEMORY_RIGHTS ((ALL_RIGHTS & ~IBV_ACCESS_MW_BIND) | IBV_ACCESS_ZERO_BASED)

PAIR_TEST(region_of_device_memory_is_reached_from_zero)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_dm *dm = ibv_alloc_dm(link.context, &(struct ibv_alloc_dm_attr){ 10000 });
	struct ibv_mr *mr = ibv_reg_dm_mr(link.pd, dm, 1000, 9000, DEVICE_MEMORY_RIGHTS);
	struct ibv_device_attr_ex device;

	assert_int_equal(ibv_query_device_ex(link.context, NULL, &device), 0);
	assert_true(
		!ibv_alloc_dm(link.context, &(struct ibv_alloc_dm_attr){ device.max_dm_size }) &&
		errno == ENOMEM);
	fill(link.buffer, 4000, 5);
	assert_int_equal(ibv_memcpy_to_dm(dm, 1000, link.buffer, 4000), 0);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, part_of(mr, NULL, 4000),
				 offset_by(share_region(side, mr), 5000)),
			 0);
	meet(side);
	assert_int_equal(ibv_memcpy_from_dm(link.buffer + 4000, dm, 6000, 4000), 0);
	check_filled(link.buffer + 4000, 4000, 5);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_true(!ibv_dereg_mr(mr) && !ibv_free_dm(dm));
}

static struct {
	struct link link;
	struct ibv_dm *dm;
	struct ibv_mr *doomed;
	int cmd_fd;
	uint32_t pd, mr, dm_handle, doomed_handle;
} original;

/* Its queue pair is in the imported PD, and the other end is an ordinary one. */
static void use_as_importer(void *unused)
{
	struct link other = link_create((struct shape){ 0 }), link = other;
	uint32_t word = 0;

	(void)unused;
	assert_non_null(link.context = ibv_import_device(original.cmd_fd));
	assert_true(!ibv_import_pd(link.context, original.mr) && errno == ENOENT);
	link.pd = ibv_import_pd(link.context, original.pd);
	link.mr = ibv_import_mr(link.pd, original.mr);
	assert_true(link.mr && !link.mr->addr && link.mr->length == 64 * KIB);
	link.buffer = original.link.buffer;
	link.send_cq = ibv_create_cq(link.context, 8, NULL, NULL, 0);
	link.recv_cq = ibv_create_cq(link.context, 8, NULL, NULL, 0);
	link.qp = link_new_qp(&link);
	link_to_init(&link);
	link.own.memory = original.link.own.memory;
	link_connect_both(&link, &other);

	post_receive(&link, 1, slice(&link, 30000, 9000));
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 9000), other.own.memory),
			 0);
	check_filled(other.buffer, 9000, 6);
	assert_int_equal(perform(&other, IBV_WR_RDMA_WRITE, slice(&other, 0, 9000),
				 offset_by(link.own.memory, 10000)),
			 0);
	assert_int_equal(perform(&other, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&other, 9000, 8),
				 offset_by(link.own.memory, 20000)),
			 0);
	assert_int_equal(send_slice(&other, 0, 9000), 0);

	struct ibv_dm *dm = ibv_import_dm(link.context, original.dm_handle);
	struct ibv_mr *of_dm = ibv_reg_dm_mr(link.pd, dm, 8, 56, DEVICE_MEMORY_RIGHTS);

	assert_true(!ibv_memcpy_from_dm(&word, dm, 4, 4) && word == 77);
	assert_int_equal(perform(&other, IBV_WR_RDMA_WRITE, slice(&other, 0, 56),
				 (struct target){ 0, of_dm->rkey }),
			 0);
	assert_int_equal(ibv_dereg_mr(ibv_import_mr(link.pd, original.doomed_handle)), 0);
	assert_null(ibv_import_mr(link.pd, original.doomed_handle));
	assert_int_equal(ibv_close_device(link.context), 0);
}

SOLO_TEST(region_domain_and_device_memory_serve_another_process_that_imports_them)
{
	struct link *link = &original.link;
	uint8_t bytes[56];

	*link = link_create((struct shape){ 0 });
	original.dm = ibv_alloc_dm(link->context, &(struct ibv_alloc_dm_attr){ 64 });
	original.doomed = register_memory(link, link->buffer, 100, ALL_RIGHTS);
	original.cmd_fd = dup(link->context->cmd_fd);
	original.pd = link->pd->handle;
	original.mr = link->mr->handle;
	original.dm_handle = original.dm->handle;
	original.doomed_handle = original.doomed->handle;
	fill(link->buffer, 9000, 6);
	assert_int_equal(ibv_memcpy_to_dm(original.dm, 4, &(uint32_t){ 77 }, 4), 0);
	assert_true(!ibv_import_device(STDERR_FILENO) && errno == EINVAL);
	in_child(use_as_importer, NULL);

	check_filled(link->buffer + 10000, 9000, 6);
	assert_int_equal(link->buffer[20000], 1);
	check_filled(link->buffer + 30000, 9000, 6);
	assert_int_equal(ibv_memcpy_from_dm(bytes, original.dm, 8, sizeof(bytes)), 0);
	check_filled(bytes, sizeof(bytes), 6);
	ibv_unimport_mr(original.doomed);
	assert_int_equal(ibv_free_dm(original.dm), 0);
	link_destroy(link);
}

static void *count_allocation(struct ibv_pd *pd, void *count, size_t size, size_t alignment,
			      uint64_t kind)
{
	(void)pd, (void)kind;
	++*(int *)count;
	return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void count_release(struct ibv_pd *pd, void *count, void *memory, uint64_t kind)
{
	(void)pd, (void)kind;
	--*(int *)count;
	free(memory);
}

PAIR_TEST(region_serves_the_queues_of_a_parent_domain)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_td *td = ibv_alloc_td(link.context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_pd *pd = link.pd;
	int allocations = 0;

	link.pd = ibv_alloc_parent_domain(link.context,
					  &(struct ibv_parent_domain_init_attr){
						  pd, td,
						  IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
							  IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
						  count_allocation, count_release, &allocations });
	link.recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(
		link.context,
		&(struct ibv_cq_init_attr_ex){ 8, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
					       .parent_domain = link.pd }));
	link_renew_qp(&link);
	assert_int_equal(allocations, on_mlx5() ? 4 : 2); /* with doorbell records */
	post_receive(&link, 1, slice(&link, 0, 100));
	link_connect_sides(side, &link);
	assert_int_equal(send_slice(&link, 100, 100), 0);
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	meet(side);
	assert_true(ibv_dealloc_td(td) == EBUSY && ibv_dealloc_pd(link.pd) == EBUSY);
	link_destroy_qp(&link);
	assert_true(!ibv_destroy_cq(link.recv_cq) && !ibv_dealloc_pd(link.pd) &&
		    !ibv_dealloc_td(td) && !allocations);
}
