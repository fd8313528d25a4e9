/* Tag-matching SRQs. Side A sends, and side B has the SRQ. */
#include "link.h"
#include "path.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/tm_types.h>

#define HEADER sizeof(struct ibv_tmh)
#define MATCHED (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)
#define CONTEXT 0x1234
#define TAGS 32

static struct link tags_up(struct side *side)
{
	needs_infiniband("tag matching");

	struct link link = link_create((struct shape){ .bytes = MIB });

	if (!side->is_a) {
		link.recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(
			link.context,
			&(struct ibv_cq_init_attr_ex){ 256, .wc_flags = IBV_WC_STANDARD_FLAGS |
									IBV_WC_EX_WITH_TM_INFO }));
		link.srq = ibv_create_srq_ex(
			link.context, &(struct ibv_srq_init_attr_ex){
					      NULL,
					      { 16, 1 },
					      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						      IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
					      IBV_SRQT_TM,
					      link.pd,
					      NULL,
					      link.recv_cq,
					      { TAGS, 8 } });
		assert_non_null(link.srq);
		link_renew_qp(&link);
	}
	link_connect_sides(side, &link);
	return link;
}

static uint32_t operate(const struct link *link, struct ibv_ops_wr wr)
{
	struct ibv_ops_wr *bad;

	assert_int_equal(ibv_post_srq_ops(link->srq, &wr, &bad), 0);
	return wr.tm.handle;
}

static uint32_t add_tag(const struct link *link, uint64_t wr_id, uint64_t tag, uint64_t mask,
			struct ibv_sge sge)
{
	return operate(link, (struct ibv_ops_wr){ .opcode = IBV_WR_TAG_ADD,
						  .tm.add = { wr_id, &sge, 1, tag, mask } });
}

static enum ibv_wc_status send_tagged(const struct link *link, uint8_t opcode, uint64_t tag,
				      size_t length)
{
	*(struct ibv_tmh *)link->buffer =
		(struct ibv_tmh){ opcode, .app_ctx = htobe32(CONTEXT), htobe64(tag) };
	return send_slice(link, 0, HEADER + length);
}

struct expected {
	uint64_t wr_id;
	enum ibv_wc_opcode opcode;
	unsigned flags;
	uint64_t byte_len, tag;
	enum ibv_wc_status status;
};

static void expect(const struct link *link, struct expected expected)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)link->recv_cq;
	struct ibv_wc_tm_info info;

	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
		assert_true(now_ms() < deadline_ms);
	ibv_wc_read_tm_info(cq, &info);
	assert_int_equal(cq->status, expected.status);
	assert_int_equal(cq->wr_id, expected.wr_id);
	assert_int_equal(ibv_wc_read_opcode(cq), expected.opcode);
	assert_int_equal(ibv_wc_read_wc_flags(cq), expected.flags);
	assert_int_equal(ibv_wc_read_byte_len(cq), expected.byte_len);
	assert_true(info.tag == expected.tag && info.priv == (expected.tag ? CONTEXT : 0));
	ibv_end_poll(cq);
}

PAIR_TEST(tags_match_oldest_first_under_their_masks)
{
	needs_default_model("tag matching on this model");
	struct link link = tags_up(side);

	if (side->is_a) {
		fill(link.buffer + HEADER, 9000, 3);
		meet(side);
		for (size_t i = 0; i < 3; i++)
			assert_int_equal(
				send_tagged(&link, IBV_TMH_EAGER, i ? 0x15 : 0x26, 9000 - i * 4500),
				0);
		return;
	}

	uint32_t deleted = add_tag(&link, 0, 0, 0, slice(&link, 0, 0));

	operate(&link, (struct ibv_ops_wr){ 8, NULL, IBV_WR_TAG_DEL, IBV_OPS_SIGNALED,
					    .tm.handle = deleted });
	expect(&link, (struct expected){ 8, IBV_WC_TM_DEL });

	uint32_t matched = add_tag(&link, 1, 0x10, 0xf0, slice(&link, 10000, 9000));

	add_tag(&link, 2, 0x15, 0xff, slice(&link, 20000, 9000));
	add_tag(&link, 3, 0x06, 0x0f, slice(&link, 30000, 9000));
	meet(side);
	expect(&link, (struct expected){ 3, IBV_WC_TM_RECV, MATCHED, 9000, 0x26 });
	expect(&link, (struct expected){ 1, IBV_WC_TM_RECV, MATCHED, 4500, 0x15 });
	expect(&link, (struct expected){ 2, IBV_WC_TM_RECV, MATCHED, 0, 0x15 });
	check_filled(link.buffer + 30000, 9000, 3);
	check_filled(link.buffer + 10000, 4500, 3);
	operate(&link, (struct ibv_ops_wr){ 9, NULL, IBV_WR_TAG_DEL, .tm.handle = matched });
	expect(&link, (struct expected){ 9, IBV_WC_TM_DEL, .status = IBV_WC_TM_ERR });
}

PAIR_TEST(tags_that_are_added_out_of_step_wait_for_a_sync)
{
	needs_default_model("tag matching on this model");
	struct link link = tags_up(side);

	for (uint64_t step = 0; step < 4; step++) {
		if (!side->is_a)
			post_receive(&link, step, slice(&link, 0, 4000));
		if (!side->is_a && step == 1)
			add_tag(&link, 9, 5, UINT64_MAX, slice(&link, 8000, 4000));
		for (uint32_t seen = 1; !side->is_a && step == 3 && seen <= 2; seen++) {
			operate(&link, (struct ibv_ops_wr){ 8,
							    NULL,
							    IBV_WR_TAG_SYNC,
							    IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
							    { seen } });
			expect(&link, (struct expected){ 8, IBV_WC_TM_SYNC,
							 seen == 1 ? IBV_WC_TM_SYNC_REQ : 0 });
		}
		meet(side);
		if (side->is_a)
			assert_int_equal(send_tagged(&link,
						     step == 2 ? IBV_TMH_NO_TAG : IBV_TMH_EAGER, 5,
						     2000),
					 0);
		else if (step < 3)
			expect(&link, (struct expected){
					      step, step == 2 ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV,
					      0, HEADER + 2000 });
		else
			expect(&link, (struct expected){ 9, IBV_WC_TM_RECV, MATCHED, 2000, 5 });
		meet(side);
	}
}

PAIR_TEST(tags_finish_each_rendezvous_without_the_program)
{
	needs_default_model("tag matching on this model");
	enum {
		BYTES = 20000,
		REQUEST = HEADER + sizeof(struct ibv_rvh),
		SOURCE = 4096,
		COUNT = TAGS - 1
	};
	struct link link = tags_up(side);

	for (uint64_t tag = 1; !side->is_a && tag <= TAGS; tag++)
		add_tag(&link, tag, tag, UINT64_MAX,
			slice(&link, tag * BYTES, tag == TAGS ? BYTES - 1 : BYTES));
	meet(side);
	fill(link.buffer + SOURCE, side->is_a ? BYTES : 0, 4);
	for (uint64_t tag = 1; side->is_a && tag <= TAGS; tag++) {
		*(struct ibv_rvh *)(link.buffer + HEADER) =
			(struct ibv_rvh){ htobe64(link.own.memory.address + SOURCE),
					  htobe32(link.mr->rkey), htobe32(BYTES) };
		post_receive(&link, tag, slice(&link, 64 * tag, 64));
		assert_int_equal(send_tagged(&link, IBV_TMH_RNDV, tag, REQUEST - HEADER), 0);
	}
	for (uint64_t tag = 1; side->is_a && tag <= COUNT; tag++) {
		const struct ibv_tmh *fin = (const struct ibv_tmh *)(link.buffer + 64 * tag);

		assert_int_equal(expect_completion(link.recv_cq, tag, IBV_WC_SUCCESS).byte_len,
				 REQUEST);
		assert_true(fin->opcode == IBV_TMH_FIN && fin->tag == htobe64(tag));
	}
	meet(side);
	for (uint64_t matches = 0, reads = 0; !side->is_a && matches + reads < TAGS + COUNT;) {
		struct ibv_wc wc = next_completion(link.recv_cq);

		assert_int_equal(wc.wr_id, wc.wc_flags == IBV_WC_TM_MATCH ? ++matches : ++reads);
		assert_int_equal(wc.status,
				 wc.wr_id == TAGS ? IBV_WC_TM_RNDV_INCOMPLETE : IBV_WC_SUCCESS);
		if (wc.wc_flags == IBV_WC_TM_DATA_VALID)
			check_filled(link.buffer + wc.wr_id * BYTES, BYTES, 4);
		if (wc.status)
			assert_int_equal(link.buffer[wc.wr_id * BYTES], IBV_TMH_RNDV);
	}
}

PAIR_TEST(tags_with_too_short_a_buffer_fail_the_connection)
{
	needs_default_model("tag matching on this model");
	struct link link = tags_up(side);
	struct ibv_ops_wr *bad, one_more = { .opcode = IBV_WR_TAG_ADD };

	for (uint64_t tag = 0; !side->is_a && tag < TAGS; tag++)
		add_tag(&link, tag, tag, UINT64_MAX, slice(&link, 0, 100));
	assert_true(side->is_a || ibv_post_srq_ops(link.srq, &one_more, &bad) == ENOMEM);
	meet(side);
	if (side->is_a)
		assert_int_equal(send_tagged(&link, IBV_TMH_EAGER, 6, 101), IBV_WC_REM_INV_REQ_ERR);
	else
		expect_completion(link.recv_cq, 6, IBV_WC_LOC_LEN_ERR);
}
