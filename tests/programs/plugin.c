/* For host_program.c. It uses libibverbs and librdmacm in its constructor. */
#include <arpa/inet.h>
#include <err.h>
#include <limits.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int loopback_main(int argc, char **argv);

static void check_unmapping(struct ibv_context *context)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(ibv_alloc_pd(context), page, 1, IBV_ACCESS_LOCAL_WRITE);

	munmap(page, 1);

	char *again = mmap(page, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
			   -1, 0);

	*again = 1;
	if (!mr || ibv_dereg_mr(mr) || *again != 1)
		errx(EXIT_FAILURE, "a new mapping has been taken for the old");
}

__attribute__((constructor)) static void work(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;
	char path[PATH_MAX];

	loopback_main(1, NULL);
	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(id, (struct sockaddr *)&address) || !id->verbs)
		err(EXIT_FAILURE, "librdmacm");
	check_unmapping(id->verbs);

	/* It is not interposed, and so goes through the stock library's table. */
	if (!ibv_set_ece(&(struct ibv_qp){ id->verbs }, &(struct ibv_ece){ 1 }))
		errx(EXIT_FAILURE, "ibv_set_ece has succeeded");
	puts(realpath("/sys/class/infiniband/softhca0/device", path) ? path : "no sysfs");
}
