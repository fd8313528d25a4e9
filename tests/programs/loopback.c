/*
 * Writes to itself through a queue pair, and checks the bytes. Built with LOAD_VERBS it gets its
 * verbs by dlopen and dlvsym, as NCCL does.
 *
 *   loopback          exits when the write has been checked
 *   loopback thread   first has a thread register its own stack, and end
 *   loopback hold     then registers memory of several kinds, prints "ready", and waits: for the
 *                     end of its input, or for the fatal event of a fabric that has ended
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BYTES ((size_t)65536)
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

#ifdef LOAD_VERBS
static void *load(const char *name)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	void *verb = library ? dlvsym(library, name, "IBVERBS_1.1") : NULL;

	if (!verb || verb != dlsym(library, name))
		errx(EXIT_FAILURE, "cannot load %s", name);
	return verb;
}
#define VERB(name) ((__typeof__(&name))load(#name))
#else
#define VERB(name) (name)
#endif

static void check(int holds, const char *what)
{
	if (!holds)
		errx(EXIT_FAILURE, "%s failed", what);
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .qp_access_flags = RIGHTS,
				    .ah_attr = { .is_global = 1, .port_num = 1 },
				    .port_num = 1 };
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
		IBV_QP_SQ_PSN,
	};

	check(!VERB(ibv_query_gid)(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	for (int i = 0; i < 3; i++, attr.qp_state++)
		check(!VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | masks[i]), "ibv_modify_qp");
}

static void hold(struct ibv_pd *pd)
{
	struct pollfd waits[] = { { STDIN_FILENO, POLLIN, 0 },
				  { pd->context->async_fd, POLLIN, 0 } };
	int fd = memfd_create("loopback", MFD_ALLOW_SEALING);
	struct ibv_async_event event;
	char on_stack[BYTES];

	check(!ftruncate(fd, 3 * BYTES) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), "a memfd");
	check(VERB(ibv_reg_mr)(pd, mmap(NULL, 3 * BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
			       3 * BYTES, RIGHTS) &&
		      VERB(ibv_reg_mr)(pd, on_stack, sizeof(on_stack), RIGHTS),
	      "ibv_reg_mr");
	check(!VERB(ibv_reg_mr)(pd, NULL, 1, RIGHTS), "refusing address 0");
	puts("ready");
	fflush(stdout);
	poll(waits, 2, -1);
	if (waits[1].revents && !VERB(ibv_get_async_event)(pd->context, &event) &&
	    event.event_type == IBV_EVENT_DEVICE_FATAL)
		puts(VERB(ibv_alloc_pd)(pd->context) ? "fatal, but usable" : "fatal");
}

static void *register_stack(void *pd)
{
	char on_stack[BYTES];
	struct ibv_mr *mr = VERB(ibv_reg_mr)(pd, on_stack, sizeof(on_stack), RIGHTS);

	check(mr && !VERB(ibv_dereg_mr)(mr), "registering a thread's stack");
	return NULL;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = VERB(ibv_get_device_list)(NULL);

	check(devices && devices[0], "finding a device");

	struct ibv_context *context = VERB(ibv_open_device)(devices[0]);

	check(context != NULL, "ibv_open_device");

	char *memory = malloc(2 * BYTES);
	struct ibv_pd *pd = VERB(ibv_alloc_pd)(context);
	struct ibv_cq *cq = VERB(ibv_create_cq)(context, 4, NULL, NULL, 0);
	struct ibv_mr *mr = VERB(ibv_reg_mr)(pd, memory, 2 * BYTES, RIGHTS);
	struct ibv_qp_init_attr init = { .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { 1, 1, 1, 1 },
					 .qp_type = IBV_QPT_UC,
					 .sq_sig_all = 1 };
	struct ibv_qp *qp = VERB(ibv_create_qp)(pd, &init);

	check(memory && mr && qp, "making a queue pair");
	connect_to_itself(qp);
	if (argc > 1 && !strcmp(argv[1], "thread")) {
		pthread_t thread;

		check(!pthread_create(&thread, NULL, register_stack, pd) &&
			      !pthread_join(thread, NULL),
		      "a thread");
	}

	struct ibv_sge sge = { (uintptr_t)memory, BYTES, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .wr.rdma = { (uintptr_t)memory + BYTES, mr->rkey } },
			   *bad;
	struct ibv_wc wc;

	memset(memory, 'x', BYTES);
	memset(memory + BYTES, 0, BYTES);
	check(!ibv_post_send(qp, &wr, &bad), "ibv_post_send");
	while (!ibv_poll_cq(cq, 1, &wc))
		continue;
	check(wc.status == IBV_WC_SUCCESS && !memcmp(memory, memory + BYTES, BYTES), "the write");
	if (argc > 1 && !strcmp(argv[1], "hold"))
		hold(pd);
	else
		printf("%s works\n", VERB(ibv_get_device_name)(devices[0]));
	check(!VERB(ibv_destroy_qp)(qp) && !VERB(ibv_dereg_mr)(mr) &&
		      !VERB(ibv_close_device)(context),
	      "cleaning up");
	VERB(ibv_free_device_list)(devices);
	free(memory);
	return 0;
}
