/* Fails each step of making a hairpin, by using up what it needs. For a fabric with small limits.
 */
#include "../behaviour/ether.h"

#include <fcntl.h>
#include <malloc.h>
#include <softhca/dv.h>
#include <sys/resource.h>

#define CHANNELS 3
#define MOST 64

enum kind { HAIRPINS, PDS, CQS, QPS, TABLES, DESCRIPTORS, KINDS };

static struct ether ends[2];
static struct ibv_wq *queues[2];

static void *make(enum kind kind, int end)
{
	struct ether *at = &ends[end];
	struct ibv_qp_init_attr qp = { NULL, at->send_cq, at->send_cq,
				       .qp_type = IBV_QPT_RAW_PACKET };

	switch (kind) {
	case HAIRPINS:
		return softhcadv_create_hairpin(
			at->pd, &(struct softhcadv_hairpin_attr){ 0, ends[!end].context, 1, 1 });
	case PDS:
		return ibv_alloc_pd(at->context);
	case CQS:
		return ibv_create_cq(at->context, 1, NULL, NULL, 0);
	case QPS:
		return ibv_create_qp(at->pd, &qp);
	case TABLES:
		return ibv_create_rwq_ind_table(
			at->context, &(struct ibv_rwq_ind_table_init_attr){ 0, &queues[end] });
	default:
		return ibv_create_comp_channel(at->context);
	}
}

static void destroy(enum kind kind, void *object)
{
	assert_int_equal(kind == HAIRPINS ? softhcadv_destroy_hairpin(object)
			 : kind == PDS	  ? ibv_dealloc_pd(object)
			 : kind == CQS	  ? ibv_destroy_cq(object)
			 : kind == QPS	  ? ibv_destroy_qp(object)
			 : kind == TABLES ? ibv_destroy_rwq_ind_table(object)
					  : ibv_destroy_comp_channel(object),
			 0);
}

static int use_up(enum kind kind, int end, void *objects[MOST])
{
	int count = 0;

	while ((objects[count] = make(kind, end)))
		assert_true(++count < MOST);
	return count;
}

struct room {
	int of[2][KINDS];
};

static struct room measure_room(void)
{
	struct room room;
	void *objects[MOST];

	for (int end = 0; end < 2; end++)
		for (enum kind kind = 0; kind < KINDS; kind++)
			for (int count = room.of[end][kind] = use_up(kind, end, objects); count--;)
				destroy(kind, objects[count]);
	return room;
}

/* Gives back one at a time. Returns how often the hairpin failed before there was enough. */
static int failures_without(enum kind kind, int end)
{
	struct softhcadv_hairpin_attr attr = { 0, ends[1].context, 1, CHANNELS };
	void *objects[MOST];
	int count = use_up(kind, end, objects), failures = 0;

	for (;; failures++) {
		struct room before = measure_room();
		struct softhcadv_hairpin *hairpin = softhcadv_create_hairpin(ends[0].pd, &attr);

		if (hairpin)
			destroy(HAIRPINS, hairpin);
		else
			assert_int_equal(errno, kind == DESCRIPTORS ? EMFILE : ENOMEM);

		struct room after = measure_room();

		assert_memory_equal(&before, &after, sizeof(before));
		if (hairpin)
			break;
		assert_true(count > 0);
		destroy(kind, objects[--count]);
	}
	while (count)
		destroy(kind, objects[--count]);
	return failures;
}

SOLO_TEST(hairpin_that_fails_at_any_step_leaves_nothing)
{
	const struct room expected = { { { [HAIRPINS] = 1, [QPS] = CHANNELS + 1, [TABLES] = 1 },
					 { [QPS] = CHANNELS } } };
	size_t heap_bytes = 0;

	for (int end = 0; end < 2; end++) {
		ends[end] = ether_open((struct ether_shape){ .device = end });
		queues[end] = ibv_create_wq(
			ends[end].context,
			&(struct ibv_wq_init_attr){ .pd = ends[end].pd, .cq = ends[end].send_cq });
	}
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 48, 48 }), 0);
	/* The first rounds fill the library's tables and the allocator's caches. */
	for (int round = 0; round < 4; round++) {
		heap_bytes = mallinfo2().uordblks;
		for (int end = 0; end < 2; end++)
			for (enum kind kind = 0; kind < KINDS; kind++)
				assert_int_equal(failures_without(kind, end),
						 expected.of[end][kind]);
	}
	assert_int_equal(mallinfo2().uordblks, heap_bytes);
}
