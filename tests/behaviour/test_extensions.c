/* <softhca/dv.h>. Each side can use its key as an lkey, and the other's as an rkey. */
#include "cm_link.h"
#include "path.h"

#include <endian.h>
#include <errno.h>
#include <softhca/dv.h>
#include <sys/mman.h>

#define BLOCKS 5
#define MEMORY 100000 /* where in the buffer the key's ranges are */
#define ALL_FIELDS (SOFTHCADV_DIF_GUARD | SOFTHCADV_DIF_APP_TAG | SOFTHCADV_DIF_REF_TAG)

static struct link extended_up(struct side *side, struct softhcadv_mkey **mkey)
{
	needs_default_model("<softhca/dv.h>");

	struct link link = link_up(side, (struct shape){ .bytes = 256 * KIB, .extended = true });

	assert_true(softhcadv_is_supported(link.context));
	assert_non_null(*mkey = softhcadv_create_mkey(link.pd, 4));
	return link;
}

static struct ibv_qp_ex *start(const struct link *link)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link->qp);

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static enum ibv_wc_status finish(const struct link *link)
{
	assert_int_equal(ibv_wr_complete(ibv_qp_to_qp_ex(link->qp)), 0);
	return next_completion(link->send_cq).status;
}

static struct softhcadv_reg over(const struct softhcadv_mkey *mkey, const struct ibv_sge *sges,
				 uint32_t count)
{
	return (struct softhcadv_reg){ ibv_inc_rkey(mkey->rkey),
				       IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS, 0, sges, count };
}

static void invalidate(const struct link *link, const struct softhcadv_mkey *mkey)
{
	ibv_wr_local_inv(start(link), mkey->rkey);
	assert_int_equal(finish(link), 0);
}

PAIR_TEST(extension_keys_join_their_ranges)
{
	struct softhcadv_mkey *mkey;
	struct link link = extended_up(side, &mkey);

	for (int is_fast = 0; is_fast < 2; is_fast++) {
		uint8_t *memory = is_fast ? new_pages(16 * KIB) : link.buffer + MEMORY;
		struct ibv_sge sges[] = { { (uintptr_t)memory + 8000, 3000, link.mr->lkey },
					  { 0 },
					  { (uintptr_t)memory, 6008, link.mr->lkey } };
		struct softhcadv_reg reg = over(mkey, sges, 3);

		reg.iova = 0x5000;
		(is_fast ? softhcadv_wr_reg_memory : softhcadv_wr_reg_list)(start(&link), mkey,
									    &reg);
		assert_int_equal(finish(&link), 0);

		struct target target = { reg.iova, (uint32_t)exchange_number(side, mkey->rkey) };
		struct ibv_sge own = { reg.iova, 9000, mkey->lkey };

		fill(link.buffer, 9000, 8);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 9000), target),
				 0);
		assert_int_equal(perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 9000, 8),
					 offset_by(target, 9000)),
				 0);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_READ, slice(&link, 10000, 9000), target), 0);
		check_filled(link.buffer + 10000, 9000, 8);
		post_receive(&link, 1, own);
		meet(side);
		assert_true(!memcmp(memory + 8000, link.buffer, 3000) &&
			    !memcmp(memory, link.buffer + 3000, 6000) && memory[6000] == 1);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, own, offset_by(link.peer.memory, 20000)),
			0);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_READ, own, offset_by(link.peer.memory, 30000)),
			0);
		check_all(memory, 6000, 0);
		meet(side);
		check_filled(link.buffer + 20000, 9000, 8);

		ibv_wr_send_inv(start(&link), target.rkey);
		ibv_wr_set_sge(ibv_qp_to_qp_ex(link.qp), link.mr->lkey, (uintptr_t)link.buffer,
			       100);
		assert_int_equal(finish(&link), 0);
		assert_int_equal(
			expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).invalidated_rkey,
			mkey->rkey);
		check_filled(memory + 8000, 100, 8);
		meet(side);
		if (is_fast && side->is_a)
			assert_int_equal(
				perform(&link, IBV_WR_RDMA_READ, slice(&link, 0, 8), target),
				IBV_WC_REM_ACCESS_ERR);
	}
	meet(side);
	assert_int_equal(softhcadv_destroy_mkey(mkey), 0);
}

PAIR_TEST(extension_key_loses_the_memory_that_is_unmapped)
{
	struct softhcadv_mkey *mkey;
	struct link link = extended_up(side, &mkey);
	uint8_t *memory = new_pages(3 * PAGE);
	struct ibv_sge sges[] = { { (uintptr_t)memory, 8 }, { (uintptr_t)memory + 2 * PAGE, 8 } };
	struct softhcadv_reg reg = over(mkey, sges, 2);

	softhcadv_wr_reg_memory(start(&link), mkey, &reg);
	assert_int_equal(finish(&link), 0);
	assert_ptr_equal(mmap(memory + PAGE, 2 * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 memory + PAGE);
	memset(link.buffer, 1, 8);

	struct target target = { 0, (uint32_t)exchange_number(side, mkey->rkey) };

	for (size_t at = 0; side->is_a && at <= 8; at += 8)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8),
					 offset_by(target, at)),
				 at ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	meet(side);
	check_all(memory, 8, !side->is_a);
	check_all(memory + 2 * PAGE, 8, 0);
}

PAIR_TEST(extension_keys_refuse_what_they_must)
{
	struct softhcadv_mkey *mkey;
	struct link link = extended_up(side, &mkey);
	struct ibv_mr *mr = register_memory(&link, link.buffer, 1000, ALL_RIGHTS);
	struct ibv_sge sges[5] = { { (uintptr_t)link.buffer, 1000, mr->lkey } };
	struct softhcadv_reg reg = over(mkey, sges, 5);
	struct ibv_qp_ex *qp;

	assert_null(softhcadv_create_mkey(link.pd, UINT32_MAX));
	softhcadv_wr_reg_list(qp = start(&link), mkey, &reg);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	reg.num_sge = 1;
	softhcadv_wr_reg_signature(start(&link), mkey, &reg, &(struct softhcadv_signature){ 512 });
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	softhcadv_wr_reg_list(start(&link), mkey, &reg);
	ibv_wr_abort(qp);
	softhcadv_wr_reg_list(start(&link), mkey, &reg);
	assert_true(!finish(&link) && !ibv_dereg_mr(mr));

	struct target target = { 0, (uint32_t)exchange_number(side, mkey->rkey) };

	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8), target),
				 IBV_WC_REM_ACCESS_ERR);
	link_reconnect(side, &link);
	if (side->is_a) {
		softhcadv_wr_reg_list(start(&link), mkey, &reg);
		assert_int_equal(finish(&link), IBV_WC_MW_BIND_ERR);
	}
}

static uint16_t model_guard(const struct softhcadv_dif *dif, const uint8_t *data, size_t length)
{
	uint32_t value = dif->guard_seed;

	for (size_t bit = 0; dif->guard == SOFTHCADV_GUARD_CRC && bit < 8 * length; bit++)
		value = (value << 1 & 0xffff) ^
			((value >> 15 ^ (uint32_t)data[bit / 8] >> (7 - bit % 8)) & 1 ? 0x8bb7 : 0);
	for (size_t at = 0; dif->guard != SOFTHCADV_GUARD_CRC && at < length; at += 2)
		if ((value += (uint32_t)data[at] << 8 | data[at + 1]) > 0xffff)
			value -= 0xffff;
	return (uint16_t)(dif->guard == SOFTHCADV_GUARD_CRC ? value : ~value);
}

/* Writes the blocks in one side's form, with their tuples at `apart` if that is given. Returns
 * their length. */
static size_t model(const struct softhcadv_dif *dif, size_t size, uint8_t *to, uint8_t *apart)
{
	size_t stride = size + (dif->type && !apart ? 8 : 0);

	for (uint32_t block = 0; block < BLOCKS; block++) {
		uint8_t *data = to + block * stride;

		fill(data, size, block);

		uint64_t tuple =
			htobe64((uint64_t)model_guard(dif, data, size) << 48 |
				(uint64_t)dif->app_tag << 32 |
				(dif->ref_tag + (dif->type == SOFTHCADV_DIF_TYPE_3 ? 0 : block)));

		if (dif->type)
			memcpy(apart ? apart + 8 * (size_t)block : data + size, &tuple,
			       sizeof(tuple));
	}
	return BLOCKS * stride;
}

static struct target sign(struct side *side, const struct link *link, struct softhcadv_mkey *mkey,
			  const struct softhcadv_signature *signature, size_t length)
{
	struct ibv_sge sges[] = { slice(link, MEMORY, 777),
				  slice(link, MEMORY + 777, length - 777) };
	struct softhcadv_reg reg = over(mkey, sges, 2);

	meet(side);
	invalidate(link, mkey);
	softhcadv_wr_reg_signature(start(link), mkey, &reg, signature);
	assert_int_equal(finish(link), 0);
	return (struct target){ 0, (uint32_t)exchange_number(side, mkey->rkey) };
}

static void expect_error(struct softhcadv_mkey *mkey, struct softhcadv_signature_error expected)
{
	struct softhcadv_signature_error error;

	assert_int_equal(softhcadv_check_mkey(mkey, &error), 0);
	assert_int_equal(error.field, expected.field);
	assert_int_equal(error.offset, expected.offset);
	assert_int_equal(error.expected, expected.expected);
	assert_int_equal(error.actual, expected.actual);
}

static struct softhcadv_dif random_dif(uint64_t *random)
{
	uint32_t bits = next_random(random);

	return (struct softhcadv_dif){ bits % 4,
				       bits >> 2 & 1,
				       bits & 8 ? 0xffff : 0,
				       bits & 16 ? 0x1234 : 0x5678,
				       0xffff,
				       bits & 32 ? 9 : 0xfffffffe };
}

PAIR_TEST(extension_signatures_convert_between_any_two_forms)
{
	static uint8_t wire[BLOCKS * 4104], memory[sizeof(wire)], tuples[BLOCKS * 8];
	struct softhcadv_mkey *mkey;
	struct link link = extended_up(side, &mkey);
	uint64_t random = 1;

	for (unsigned turn = 0; turn < 120; turn++) {
		struct softhcadv_signature signature = { turn % 2 ? 512 : 4096, ALL_FIELDS,
							 random_dif(&random) };
		bool is_apart = signature.memory.type && turn % 3 == 0;

		signature.wire = turn % 5 ? random_dif(&random) : signature.memory;
		signature.protection = is_apart ? slice(&link, 2 * (size_t)MEMORY, sizeof(tuples))
						: (struct ibv_sge){ 0 };

		size_t in_memory = model(&signature.memory, signature.block_size, memory,
					 is_apart ? tuples : NULL);
		size_t length = model(&signature.wire, signature.block_size, wire, NULL);
		size_t cut = turn % 4 ? next_random(&random) % length : signature.block_size + 3;

		memcpy(link.buffer, wire, length);
		memset(link.buffer + MEMORY, 0, in_memory);

		struct target target = sign(side, &link, mkey, &signature, in_memory);

		/* In two parts, which meet anywhere. */
		for (int reads = 0; reads < 2; reads++) {
			enum ibv_wr_opcode opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;

			memset(link.buffer, 0, reads ? length : 0);
			assert_int_equal(perform(&link, opcode, slice(&link, 0, cut), target), 0);
			assert_int_equal(perform(&link, opcode, slice(&link, cut, length - cut),
						 offset_by(target, cut)),
					 0);
		}
		meet(side);
		assert_memory_equal(link.buffer + MEMORY, memory, in_memory);
		assert_memory_equal(link.buffer + 2 * (size_t)MEMORY, tuples,
				    is_apart ? sizeof(tuples) : 0);
		assert_memory_equal(link.buffer, wire, length);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE,
					 (struct ibv_sge){ 0, (uint32_t)length, mkey->lkey },
					 offset_by(link.peer.memory, 50000)),
				 0);
		meet(side);
		assert_memory_equal(link.buffer + 50000, wire, length);
		expect_error(mkey, (struct softhcadv_signature_error){ 0 });
	}
}

PAIR_TEST(extension_signatures_name_the_first_error)
{
	enum { SIZE = 512, STRIDE = 520, BAD = 2 };
	static const struct softhcadv_dif dif = { SOFTHCADV_DIF_TYPE_1, .app_tag = 0x1234, 0xff00,
						  100 };
	struct softhcadv_mkey *mkey;
	struct link link = extended_up(side, &mkey);
	uint8_t *block = link.buffer + (size_t)BAD * STRIDE;
	size_t length = model(&dif, SIZE, link.buffer, NULL);
	uint32_t guard = model_guard(&dif, block, SIZE);
	const struct {
		size_t at;
		uint8_t flip;
		struct softhcadv_signature_error error;
	} cases[] = {
		{ 1, 1, { SOFTHCADV_DIF_GUARD, guard, guard ^ 1, (size_t)BAD * SIZE } },
		{ 2, 1, { SOFTHCADV_DIF_APP_TAG, 0x1234, 0x1334, (size_t)BAD * SIZE } },
		{ 3, 1 }, /* outside the mask */
		{ 7, 8, { SOFTHCADV_DIF_REF_TAG, 102, 110, (size_t)BAD * SIZE } },
		{ 0, 0 }, /* a wrong guard in a block that is marked as unchecked */
	};

	for (size_t i = 0; i < 2 * COUNT(cases); i++) {
		struct softhcadv_signature signature = { SIZE, ALL_FIELDS,
							 i % 2 ? dif : (struct softhcadv_dif){ 0 },
							 dif };
		struct target target =
			sign(side, &link, mkey, &signature, i % 2 ? length : (size_t)BLOCKS * SIZE);

		model(&dif, SIZE, link.buffer, NULL);
		block[SIZE + cases[i / 2].at] ^= cases[i / 2].flip;
		memset(block + SIZE, 0xff, cases[i / 2].flip ? 0 : 4);
		block[STRIDE] ^= cases[i / 2].error.field != 0; /* a second error */
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, length), target),
				 0);
		meet(side);
		expect_error(mkey, cases[i / 2].error);
		expect_error(mkey, (struct softhcadv_signature_error){ 0 });
	}
}

PAIR_TEST(extension_blocks_a_multicast_from_coming_back)
{
	needs_default_model("<softhca/dv.h>");
	static const union ibv_gid group = { .raw = { 0xff, 0x0e, [12] = 239, 1, 1, 4 } };
	struct link link = link_up(side, (struct shape){ IBV_QPT_UD });
	struct ibv_ah_attr address = cm_join_group(group);

	link.ah = ibv_create_ah(link.pd, &address);
	link.peer.qpn = 0xffffff;
	assert_int_equal(ibv_attach_mcast(link.qp, &address.grh.dgid, address.dlid), 0);
	post_receive(&link, 1, slice(&link, 0, 100));
	post_receive(&link, 2, slice(&link, 0, 100));
	meet(side);
	for (size_t length = 1; side->is_a && length <= 2; length++) {
		assert_int_equal(softhcadv_block_multicast_loopback(link.qp, length == 1), 0);
		assert_int_equal(send_slice(&link, 0, length), 0);
	}
	assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).byte_len,
			 GRH + 1 + side->is_a);
}
