/*
 * Bounces a message between two ranks, and prints its mean one-way time in microseconds. It does so
 * for each byte that comes from the FIFOs named PREFIX0 and PREFIX1, and sleeps between, so that
 * two jobs can take short turns. Usage: BYTES COUNT PREFIX
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void bounce(int rank, char *out, char *in, int bytes, int count)
{
	while (count--) {
		if (rank)
			MPI_Recv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Send(out, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		if (!rank)
			MPI_Recv(in, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return EXIT_FAILURE;

	int bytes = (int)strtol(argv[1], NULL, 10), count = (int)strtol(argv[2], NULL, 10), rank;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	char *out = malloc((size_t)bytes), *in = malloc((size_t)bytes), name[4096];

	memset(out, rank + 1, (size_t)bytes);
	memset(in, 0, (size_t)bytes);
	snprintf(name, sizeof(name), "%s%d", argv[3], rank);

	FILE *turns = fopen(name, "r");

	while (turns && getc(turns) != EOF) {
		bounce(rank, out, in, bytes, count / 10 + 1);

		double start = MPI_Wtime();

		bounce(rank, out, in, bytes, count);
		if (!rank)
			printf("%.4f\n", (MPI_Wtime() - start) * 1e6 / 2 / count);
		fflush(stdout);
	}
	if (turns)
		fclose(turns);

	int is_wrong = in[0] != 2 - rank || in[bytes - 1] != 2 - rank;

	free(out);
	free(in);
	MPI_Finalize();
	return is_wrong;
}
