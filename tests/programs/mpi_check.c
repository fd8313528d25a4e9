/* Collectives and one-sided operations, short and long, with every word checked. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 100000

static int rank, ranks, *out, *in;

static void require(int condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "rank %d: %s gave a wrong result\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check_collectives(int count)
{
	for (int i = 0; i < count * ranks; i++)
		out[i] = in[i] = rank + i;
	MPI_Bcast(in, count, MPI_INT, 1, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		require(in[i] == 1 + i, "MPI_Bcast");
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		require(in[i] == ranks * i + ranks * (ranks - 1) / 2, "MPI_Allreduce");
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < count * ranks; i++)
		require(in[i] == i / count + rank * count + i % count, "MPI_Alltoall");
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < count * ranks; i++)
		require(in[i] == i / count + i % count, "MPI_Allgather");
}

static void check_one_sided(int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, *exposed, old;
	MPI_Win window;

	/* Between ranks of one host, MPICH 4.0 misplaces windows whose size it has to round up. */
	MPI_Win_allocate((MPI_Aint)sizeof(int) * (count / 16 + 1) * 16, sizeof(int), MPI_INFO_NULL,
			 MPI_COMM_WORLD, (void *)&exposed, &window);
	exposed[count] = 0;
	MPI_Win_fence(0, window);
	MPI_Put(out, count, MPI_INT, next, 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	MPI_Get(in, count, MPI_INT, next, 0, count, MPI_INT, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; i < count; i++)
		require(exposed[i] == previous + i && in[i] == rank + i, "MPI_Put or MPI_Get");

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < 20; i++) {
		MPI_Fetch_and_op(&(int){ 1 }, &old, MPI_INT, 0, count, MPI_SUM, window);
		MPI_Win_flush(0, window);
	}
	MPI_Win_unlock(0, window);
	MPI_Barrier(MPI_COMM_WORLD);
	require(rank || exposed[count] == 20 * ranks, "MPI_Fetch_and_op");
	MPI_Win_free(&window);
}

int main(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	out = calloc((size_t)ranks * MOST, sizeof(int));
	in = calloc((size_t)ranks * MOST, sizeof(int));
	for (int count = 10; count <= MOST; count *= 100) {
		check_collectives(count);
		check_one_sided(count);
	}
	printf("rank %d of %d agrees\n", rank, ranks);
	return MPI_Finalize();
}
