/*
 * glutton DIRECTORY: uses far more memory than the small file system there has, fills that, and
 * then forbids itself to write files. Only a region in a file there may be refused.
 */
#include "../../examples/self.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define HALF_BYTES ((size_t)72 << 20)
#define QUEUE_PAIRS 2000
#define DEPTH 1024
#define SMALL_BYTES ((size_t)65536)

static struct self self;

/* By a receive, which the library may complete with a plain store. */
static void send_to(struct ibv_qp *qp, struct ibv_mr *mr, size_t offset, uint32_t length)
{
	struct ibv_sge from = self_slice(&self, 0, length),
		       to = { (uintptr_t)mr->addr + offset, length, mr->lkey };
	struct ibv_recv_wr *bad_receive;
	struct ibv_send_wr *bad_send;

	must(!ibv_post_recv(qp, &(struct ibv_recv_wr){ 0, NULL, &to, 1 }, &bad_receive) &&
		     !ibv_post_send(qp, &(struct ibv_send_wr){ 0, NULL, &from, 1, IBV_WR_SEND },
				    &bad_send),
	     "posting");
	self_await(&self);
	self_await(&self);
	must(!memcmp(self.memory, (char *)mr->addr + offset, length), "the bytes");
}

static void use_many_queue_pairs(void)
{
	struct ibv_qp_init_attr init = { NULL,	     self.cq, self.cq, NULL, { 1, DEPTH, 1, 1 },
					 IBV_QPT_RC, 1 };

	for (int i = 0; i < QUEUE_PAIRS; i++) {
		struct ibv_qp *qp = ibv_create_qp(self.pd, &init);

		must(qp, "ibv_create_qp");
		self_connect(qp, self_attributes(qp));
		send_to(qp, self.mr, HALF_BYTES, 8);
	}
}

static void use_region(void *memory, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(self.pd, memory, length, ALL_ACCESS);

	must(mr, "ibv_reg_mr");
	send_to(self.qp, mr, length - 8, 8);
	must(!ibv_dereg_mr(mr), "ibv_dereg_mr");
}

static void use_sparse_file(const char *directory)
{
	int fd = open(directory, O_TMPFILE | O_RDWR, 0600);

	must(fd >= 0 && !ftruncate(fd, HALF_BYTES), "making a file");

	char *memory = mmap(NULL, HALF_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	char *last = memory + HALF_BYTES - SMALL_BYTES;

	must(ibv_reg_mr(self.pd, memory, SMALL_BYTES, ALL_ACCESS), "registering the file's start");
	must(!ibv_reg_mr(self.pd, memory, HALF_BYTES, ALL_ACCESS) && errno == EFAULT,
	     "refusing more than the file system holds");
	must(!ibv_reg_mr(self.pd, last, SMALL_BYTES, ALL_ACCESS) && errno == EFAULT,
	     "refusing a hole in a full file system");
	use_many_queue_pairs();
	must(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, SMALL_BYTES, HALF_BYTES),
	     "making room");
	use_region(last, SMALL_BYTES);
}

int main(int argc, char **argv)
{
	static char small[SMALL_BYTES];

	must(argc == 2, "usage: glutton DIRECTORY");
	self = self_open(IBV_QPT_RC, 2 * HALF_BYTES);
	memset(self.memory, 'x', HALF_BYTES);
	send_to(self.qp, self.mr, HALF_BYTES, HALF_BYTES);
	use_sparse_file(argv[1]);
	memset(small, 1, sizeof(small));
	must(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0 }), "setrlimit");
	use_region(small, sizeof(small));
	must(!ibv_open_device(self.pd->context->device) && errno == EFBIG, "refusing a context");
	return 0;
}
