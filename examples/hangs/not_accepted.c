/* The server takes the connection request, and forgets to answer it. */
#include "../bugs/pair.h"

#include <rdma/rdma_cma.h>

static struct rdma_cm_id *endpoint(const char *port, int flags)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct rdma_addrinfo hints = { flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct rdma_cm_id *id;

	must(!rdma_getaddrinfo("127.0.0.1", port, &hints, &address), "rdma_getaddrinfo");
	must(!rdma_create_ep(&id, address, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct rdma_cm_id *listener = NULL, *id;
	char port[8] = "0";

	if (pair.is_server) {
		listener = endpoint(port, RAI_PASSIVE);
		must(!rdma_listen(listener, 1), "rdma_listen");
		snprintf(port, sizeof(port), "%u", be16toh(rdma_get_src_port(listener)));
	}
	pair_swap(pair, port, sizeof(port));
	if (listener) {
		must(!rdma_get_request(listener, &id), "rdma_get_request");
		must(!is_fixed(argc, argv) || !rdma_accept(id, NULL), "rdma_accept");
	} else {
		id = endpoint(port, 0);
		must(!rdma_connect(id, NULL), "rdma_connect");
	}
	pair_meet(pair);
	rdma_destroy_ep(id);
	if (listener)
		rdma_destroy_ep(listener);
	return pair_end(pair);
}
