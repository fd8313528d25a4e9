/* stream.c for MPI, so that UCX's shared memory can do the same. Usage: BYTES COUNT */
#include "stream.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int receive_all(char *buffers, int bytes, long count)
{
	MPI_Request requests[STREAM_WINDOW];
	long warm_up = count / 10;
	double start_s = 0;
	int are_right = 1;

	for (long i = 0; i < count + STREAM_WINDOW; i++) {
		void *buffer = buffers + i % STREAM_WINDOW * bytes;

		if (i >= STREAM_WINDOW) {
			MPI_Wait(&requests[i % STREAM_WINDOW], MPI_STATUS_IGNORE);
			are_right &= stream_check(buffer, (size_t)bytes);
		}
		if (i < count)
			MPI_Irecv(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
				  &requests[i % STREAM_WINDOW]);
		if (i == warm_up + STREAM_WINDOW)
			start_s = MPI_Wtime();
	}
	printf("per_second %f\n", (double)(count - 1 - warm_up) / (MPI_Wtime() - start_s));
	return are_right;
}

static void send_all(void *message, int bytes, long count)
{
	MPI_Request requests[STREAM_WINDOW];

	stream_fill(message, (size_t)bytes);
	for (long i = 0; i < count + STREAM_WINDOW; i++) {
		if (i >= STREAM_WINDOW)
			MPI_Wait(&requests[i % STREAM_WINDOW], MPI_STATUS_IGNORE);
		if (i < count)
			MPI_Isend(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
				  &requests[i % STREAM_WINDOW]);
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return EXIT_FAILURE;

	int bytes = (int)strtol(argv[1], NULL, 10), rank, are_right = 1;
	long count = strtol(argv[2], NULL, 10);
	char *buffers = aligned_alloc(4096, STREAM_WINDOW * (size_t)bytes);

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank)
		send_all(buffers, bytes, count);
	else
		are_right = receive_all(buffers, bytes, count);
	MPI_Finalize();
	free(buffers);
	return !are_right;
}
