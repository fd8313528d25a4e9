/* One of two ranks of an allreduce over Gloo's ibverbs transport. Usage: DIRECTORY RANK */
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <iostream>

int main(int, char **argv)
{
	const int rank = std::stoi(argv[2]), count = 1 << 18;
	auto device = gloo::transport::ibverbs::CreateDevice({ "softhca0", 1, 1 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
	gloo::rendezvous::FileStore store(argv[1]);
	std::vector<int> data(count);

	context->connectFullMesh(store, device);

	gloo::AllreduceRingChunked<int> allreduce(context, { data.data() }, count);

	for (int round = 0; round < 10; round++) {
		for (int i = 0; i < count; i++)
			data[i] = rank + round * i;
		allreduce.run();
		for (int i = 0; i < count; i++)
			if (data[i] != 1 + 2 * round * i)
				return 1;
	}
	store.set("done" + std::to_string(rank), { 1 });
	store.wait({ "done0", "done1" });
	std::cout << "rank " << rank << " agrees" << std::endl;

	/* Gloo does not wait for its last send, and its destructors abort if that is pending. */
	std::quick_exit(0);
}
