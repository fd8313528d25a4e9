/* The adapter itself: identity, sysfs, limits, and what it costs a program. */
#include "link.h"

#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

SOLO_TEST(device_guid_gid_and_mac_agree)
{
	needs_infiniband("GIDs from IP addresses");
	needs_ethernet("MAC address");

	struct ibv_context *context = open_device(0);
	struct ibv_ah_attr attr = { .port_num = 1 };
	struct ibv_gid_entry entry;
	uint8_t mac[6], *gid = attr.grh.dgid.raw;
	uint16_t vlan;

	assert_int_equal(ibv_query_gid(context, 1, 0, &attr.grh.dgid), 0);
	/* The stock one asks the host's own neighbour table. */
	if (!on_mlx5()) {
		assert_int_equal(ibv_resolve_eth_l2_from_gid(context, &attr, mac, &vlan), 0);
		assert_memory_equal(gid,
				    ((uint8_t[]){ 0xfe, 0x80, 0, 0, 0, 0, 0, 0, mac[0] ^ 2, mac[1],
						  mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] }),
				    16);
	}
	assert_int_equal(ibv_get_device_guid(context->device), attr.grh.dgid.global.interface_id);
	assert_int_equal(ibv_query_gid_ex(context, 1, 1, &entry, 0), 0);
	assert_memory_equal(entry.gid.raw, ((uint8_t[]){ [10] = 0xff, 0xff, 127, 0, 0, 1 }), 16);
	assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	assert_int_equal(ibv_query_gid(context, 1, -1, &entry.gid), -1);
	assert_int_equal(ibv_query_port(context, 0, &(struct ibv_port_attr){ 0 }), EINVAL);
	assert_int_equal(ibv_get_pkey_index(context, 1, 0xffff), 0);
}

SOLO_TEST(device_on_iwarp_is_an_rnic_with_its_rules)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_qp_init_attr datagram = { .send_cq = link.send_cq,
					     .recv_cq = link.send_cq,
					     .qp_type = IBV_QPT_UD };
	struct ibv_ah_attr address = address_of(link.own.gid);
	__be64 guid = ibv_get_device_guid(link.context->device);
	const uint8_t *eui = (const uint8_t *)&guid;
	union ibv_gid gid;

	assert_int_equal(link.context->device->node_type, is_iwarp() ? IBV_NODE_RNIC : IBV_NODE_CA);
	assert_int_equal(ibv_create_qp(link.pd, &datagram) ? 0 : errno, is_iwarp() * EOPNOTSUPP);
	assert_int_equal(ibv_create_ah(link.pd, &address) ? 0 : errno, is_iwarp() * EOPNOTSUPP);
	if (!is_iwarp())
		return;
	assert_int_equal(link.context->device->transport_type, IBV_TRANSPORT_IWARP);
	assert_int_equal(ibv_query_gid(link.context, 1, 0, &gid), 0);
	assert_memory_equal(
		gid.raw, ((uint8_t[16]){ eui[0] ^ 2, eui[1], eui[2], eui[5], eui[6], eui[7] }), 16);
	assert_int_equal(ibv_query_gid(link.context, 1, 1, &gid), -1);
	assert_int_equal(move_to(link.qp, IBV_QPS_RTR), 0);
	assert_int_equal(move_to(link.qp, IBV_QPS_RTS), EINVAL);
}

SOLO_TEST(device_is_in_sysfs_like_a_pci_card)
{
	char *path = realpath(device_file(1, "device"), NULL);
	struct stat node;
	glob_t found;

	assert_non_null(path);
	assert_string_equal(strrchr(path, '/'), "/5348:00:01.0");
	free(path);
	assert_int_equal(stat("/dev/infiniband/uverbs0", &node), 0);
	assert_true(S_ISCHR(node.st_mode));
	assert_int_equal(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 4);
	assert_string_equal(found.gl_pathv[3], device_file(1, "ports/2/state"));
	assert_int_equal(read_number(found.gl_pathv[3]), IBV_PORT_ACTIVE);
	globfree(&found);
}

PAIR_TEST(device_counters_follow_traffic_between_two_adapters)
{
	static const char received[] = "ports/1/counters/port_rcv_data";
	static const char resent[] = "ports/1/hw_counters/retransmitted_packets";
	const uint64_t packet_words = 1024 / 4;
	struct link link = link_create((struct shape){ .device = !side->is_a });
	uint64_t before = read_number(device_file(1, received)),
		 packets = 4 - read_number(device_file(0, resent));

	link_reconnect(side, &link);
	if (side->is_a) {
		fill(link.buffer, 4096, 1);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 4096), link.peer.memory),
			IBV_WC_SUCCESS);
		/* A slow peer gets packets again. They have all come once a later one has. */
		packets += read_number(device_file(0, resent));
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 0), link.peer.memory),
			IBV_WC_SUCCESS);
	}

	uint64_t told = exchange_number(side, packets);
	uint64_t after = before + (side->is_a ? packets : told) * packet_words;

	check_filled(link.buffer, 4096, 1);
	assert_int_equal(read_number(device_file(1, received)), after);
	link_reconnect(side, &link);
	assert_int_equal(read_number(device_file(1, received)), after);
}

static size_t descriptor_count(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	assert_non_null(directory);
	while (directory && readdir(directory))
		count++;
	if (directory)
		closedir(directory);
	return count;
}

/* The two sides share one limit, and what a killed process held comes back. */
PAIR_TEST(device_allows_exactly_max_qp_with_no_descriptor)
{
	struct ibv_context *context = open_device(1);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	size_t descriptors = descriptor_count();
	struct ibv_device_attr device;
	int made = 0;

	assert_int_equal(ibv_query_device(context, &device), 0);
	while (made < (side->is_a ? device.max_qp - 10 : 10) && now_ms() < deadline_ms)
		made += ibv_create_qp(pd, &init) != NULL;
	assert_int_equal(made + (int)exchange_number(side, (uint64_t)made), device.max_qp);
	assert_int_equal(descriptor_count(), descriptors);
	if (!side->is_a)
		pause();
	assert_null(ibv_create_qp(pd, &init));
	assert_int_equal(errno, ENOMEM);
	kill_b(side);
	while (made < device.max_qp && now_ms() < deadline_ms + PATIENCE_MS)
		made += ibv_create_qp(pd, &init) != NULL;
	assert_int_equal(made, device.max_qp);
	assert_int_equal(ibv_close_device(context), 0);
}

SOLO_TEST(device_takes_each_size_that_it_reports_and_no_more)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_device_attr device;

	assert_int_equal(ibv_query_device(link.context, &device), 0);

	uint32_t wr = (uint32_t)device.max_qp_wr, sge = (uint32_t)device.max_sge;
	/* A ConnectX counts its send queue in blocks, and libmlx5 rounds a WQE up. */
	uint32_t send_wr = on_mlx5() ? 1 : wr;

	for (uint32_t over = 0; over <= (on_mlx5() ? 0 : 4); over++) {
		struct ibv_qp_init_attr qp = { .send_cq = link.send_cq,
					       .recv_cq = link.send_cq,
					       .qp_type = IBV_QPT_RC,
					       .cap = { send_wr + (over == 1), wr + (over == 2),
							sge + (over == 3), sge + (over == 4) } };
		struct ibv_srq_init_attr srq = { .attr = { (uint32_t)device.max_srq_wr + over % 2,
							   (uint32_t)device.max_srq_sge +
								   over / 2 } };

		assert_int_equal(ibv_create_qp(link.pd, &qp) ? 0 : errno, over ? EINVAL : 0);
		assert_int_equal(ibv_create_srq(link.pd, &srq) ? 0 : errno, over ? EINVAL : 0);
		assert_int_equal(
			ibv_create_cq(link.context, device.max_cqe + (int)over, NULL, NULL, 0)
				? 0
				: errno,
			over ? EINVAL : 0);
	}
	assert_int_equal(ibv_dealloc_pd(link.pd), EBUSY);
}

SOLO_TEST(device_refuses_what_it_lacks)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_qp_init_attr raw = { .send_cq = link.send_cq,
					.recv_cq = link.send_cq,
					.qp_type =
						on_subnet() ? IBV_QPT_RAW_PACKET : IBV_QPT_DRIVER };

	/* libmlx5 answers these itself. */
	if (!on_mlx5()) {
		assert_int_equal(ibv_create_qp(link.pd, &raw) ? 0 : errno, EOPNOTSUPP);
		assert_int_equal(ibv_query_ece(link.qp, &(struct ibv_ece){ 0 }), EOPNOTSUPP);
	}
	assert_int_equal(ibv_reg_dmabuf_mr(link.pd, 0, 1, 0, -1, 0) ? 0 : errno, EOPNOTSUPP);
}

PAIR_TEST(device_close_ends_its_queue_pairs_and_regions)
{
	struct link link = link_up(side, (struct shape){ .impatient = true });

	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 8, 8), link.peer.memory),
			 IBV_WC_SUCCESS);
	meet(side);
	if (!side->is_a)
		assert_int_equal(ibv_close_device(link.context), 0);
	meet(side);
	if (side->is_a) {
		memset(link.buffer + 8, 0xaa, 8);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 8, 8), link.peer.memory),
			status_without_peer());
	}
	meet(side);
	check_all(link.buffer, 8, 0);
}

/* Sums a field of /proc over the threads that the library has added. */
static unsigned long long library_thread_status(const char *field, int base)
{
	unsigned long long sum = 0;
	glob_t threads;

	assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &threads), 0);
	assert_int_equal(threads.gl_pathc, 2);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		char text[8192] = "";
		FILE *file = fopen(threads.gl_pathv[i], "r");

		assert_true(file && fread(text, 1, sizeof(text) - 1, file));
		fclose(file);
		if (strstr(text, "Name:\tsofthca\n"))
			sum += strtoull(strstr(text, field) + strlen(field), NULL, base);
	}
	globfree(&threads);
	return sum;
}

static unsigned long long wakeups(void)
{
	return library_thread_status("\nvoluntary_ctxt_switches:", 10) +
	       library_thread_status("\nnonvoluntary_ctxt_switches:", 10);
}

/* The end of an earlier test's processes may wake it a few times, but traffic must not. */
PAIR_TEST(device_thread_sleeps_through_traffic_and_idleness_with_signals_blocked)
{
	struct link link = link_up(side, (struct shape){ .depth = 2000 });

	for (int i = 0; i < 2000; i++)
		post_receive(&link, 1, slice(&link, 0, 8));
	meet(side);

	unsigned long long before = wakeups();

	for (int i = 0; i < 2000; i++) {
		assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_READ, slice(&link, 8, 8), link.peer.memory),
			IBV_WC_SUCCESS);
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	}
	/* Packets wake it, or have it look in on the poller. That must end with them. */
	if (by_packets()) {
		meet(side);
		usleep(200000);
		before = wakeups();
	}
	usleep(200000);
	assert_in_range(wakeups() - before, 0, 10);
	assert_int_equal(library_thread_status("\nSigBlk:", 16) & 0x7ffbfeff, 0x7ffbfeff);
}
