/* What daemons do to their descriptors, and objects that outlive the process that made them. */
#include "link.h"
#include "path.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define FILES 200

enum way { BY_CLOSEFROM, BY_RANGE, BY_SYSCALL, ONE_BY_ONE, WAYS };

static void close_all_from(int first, enum way way)
{
	if (way == BY_CLOSEFROM)
		closefrom(first);
	else if (way == BY_RANGE)
		assert_int_equal(close_range((unsigned)first, ~0U, 0), 0);
	else if (way == BY_SYSCALL)
		assert_int_equal(syscall(SYS_close_range, first, ~0U, 0), 0);
	for (int fd = first; way == ONE_BY_ONE && fd < 1024; fd++)
		close(fd);
}

static void expect_untouched(void *files)
{
	struct stat status;

	for (int i = 0; i < FILES; i++)
		assert_true(!fstat(((int *)files)[i], &status) && S_ISREG(status.st_mode) &&
			    !status.st_size);
}

static void use_adapter_after_closing(void *way)
{
	struct link old = link_create((struct shape){ .channel = true });
	int files[FILES];

	link_connect_to(&old, &old.own);
	assert_int_equal(ibv_req_notify_cq(old.recv_cq, 0), 0);
	close_all_from(STDERR_FILENO + 1, *(enum way *)way);
	for (int i = 0; i < FILES; i++)
		files[i] = memfd_create("the program's", 0);
	assert_int_equal(files[0], STDERR_FILENO + 1);
	in_child(expect_untouched, files);

	if (on_mlx5()) {
		/* As on hardware, the context lasts while it is mapped, and takes no more commands.
		 */
		post_receive(&old, 0, slice(&old, 0, 8));
		assert_int_equal(send_slice(&old, 8, 8), IBV_WC_SUCCESS);
		expect_completion(old.recv_cq, 0, IBV_WC_SUCCESS);
		assert_int_not_equal(move_to(old.qp, IBV_QPS_ERR), 0);
	} else {
		/* Its flush has an event, for a descriptor that is now a file. */
		post_receive(&old, 0, slice(&old, 0, 8));
		assert_int_equal(move_to(old.qp, IBV_QPS_ERR), 0);
		expect_completion(old.recv_cq, 0, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(ibv_close_device(old.context), 0);
	}
	expect_untouched(files);

	struct link link = link_create((struct shape){ 0 });

	check_write_to_self(&link);
}

SOLO_TEST(daemon_closes_all_descriptors_and_goes_on)
{
	needs_infiniband("connections without an event channel");
	for (enum way way = 0; way < WAYS; way++)
		in_child(use_adapter_after_closing, &way);
}

static int bind_error(struct sockaddr_in *address)
{
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP), 0);
	if (rdma_bind_addr(id, (struct sockaddr *)address))
		return errno;
	address->sin_port = rdma_get_src_port(id);
	return 0;
}

static void close_a_channel(void *unused)
{
	struct sockaddr_in address = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } };

	(void)unused;
	assert_int_equal(bind_error(&address), 0);
	assert_int_equal(bind_error(&address), EADDRINUSE);
	closefrom(STDERR_FILENO + 1);
	assert_int_equal(bind_error(&address), 0);
}

SOLO_TEST(daemon_that_closes_an_event_channel_frees_its_ports)
{
	in_child(close_a_channel, NULL);
}

static int pass_descriptor(struct side *side, int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	assert_int_equal(fd < 0 ? recvmsg(side->socket, &message, 0)
				: sendmsg(side->socket, &message, 0),
			 1);
	memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof(fd));
	return fd;
}

static void read_the_region(struct link *link, struct target region, enum ibv_wc_status status)
{
	memset(link->buffer, 0, PAGE);
	assert_int_equal(perform(link, IBV_WR_RDMA_READ, slice(link, 0, PAGE), region), status);
	if (!status)
		check_filled(link->buffer, PAGE, 7);
}

/* B makes the objects, closes its device and is killed. */
PAIR_TEST(daemon_keeps_what_it_has_imported_when_its_maker_goes)
{
	needs_infiniband("connections on an imported context");

	struct link link = link_create((struct shape){ 0 });

	fill(link.buffer, PAGE, 7);
	if (!side->is_a)
		pass_descriptor(side, link.context->cmd_fd);
	else
		link.context = ibv_import_device(pass_descriptor(side, -1));

	uint32_t pd_handle = (uint32_t)exchange_number(side, link.pd->handle);
	uint32_t mr_handle = (uint32_t)exchange_number(side, link.mr->handle);
	struct target region = share_region(side, link.mr);

	meet(side);
	if (!side->is_a) {
		assert_int_equal(ibv_close_device(link.context), 0);
		meet(side);
		pause();
	}
	meet(side);
	assert_non_null(link.pd = ibv_import_pd(link.context, pd_handle));
	link.send_cq = link.recv_cq = ibv_create_cq(link.context, 8, NULL, NULL, 0);
	link.mr = register_memory(&link, link.buffer, PAGE, ALL_RIGHTS);
	link_renew_qp(&link);

	struct link responder = link;

	responder.qp = link_new_qp(&link);
	link_to_init(&responder);
	link_connect_both(&link, &responder);
	read_the_region(&link, region, IBV_WC_SUCCESS);
	kill_b(side);
	assert_non_null(ibv_import_pd(link.context, pd_handle));

	struct ibv_mr *imported = ibv_import_mr(link.pd, mr_handle);

	/* Pages that were reached by their address go with their process. */
	if (memory_is_copied()) {
		read_the_region(&link, region, IBV_WC_REM_ACCESS_ERR);
		return;
	}
	read_the_region(&link, region, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(imported), 0);
	read_the_region(&link, region, IBV_WC_REM_ACCESS_ERR);
}
