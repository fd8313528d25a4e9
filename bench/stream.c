/* Sends whose receiver reads every byte. Usage: BYTES COUNT RECEIVER_CPU SENDER_CPU */
#include "stream.h"
#include "pin.h"
#include "queues.h"

#include "util/util.h"

#include <stdio.h>
#include <sys/mman.h>

static void receive_all(struct ibv_qp *qp, const struct ibv_mr *mr, uint32_t bytes, long count)
{
	long warm_up = count / 10;
	double start_s = 0;

	for (size_t i = 0; i < STREAM_WINDOW; i++)
		post_receive_of(qp, mr, i * bytes, bytes);
	for (long i = 0; i < count; i++) {
		size_t offset = (size_t)(i % STREAM_WINDOW) * bytes;

		await_message(qp->recv_cq);
		MUST(!stream_check(to_pointer((uintptr_t)mr->addr + offset), bytes));
		post_receive_of(qp, mr, offset, bytes);
		if (i == warm_up)
			start_s = seconds_now();
	}
	printf("per_second %f\n", (double)(count - 1 - warm_up) / (seconds_now() - start_s));
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return EXIT_FAILURE;

	uint32_t bytes = (uint32_t)strtoul(argv[1], NULL, 10);
	long count = strtol(argv[2], NULL, 10);
	size_t all_bytes = (size_t)STREAM_WINDOW * bytes;
	struct pair pair = pair_fork(2 * STREAM_WINDOW);

	pin(argv[3 + pair.is_child]);
	start_idle_thread();

	struct ibv_mr *mr =
		register_memory(pair.qp->pd, map_memory(all_bytes, MAP_PRIVATE), all_bytes);

	stream_fill(mr->addr, pair.is_child ? bytes : 0);
	if (!pair.is_child) {
		receive_all(pair.qp, mr, bytes, count);
		reap_children();
		return 0;
	}
	while (count--) {
		post_send_of(pair.qp, mr, bytes);
		await_completion(pair.qp->send_cq);
	}
	return 0;
}
