/* For the examples that have two processes: a client, and a server that is its child. */
#pragma once

#include "bug.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct pair {
	bool is_server;
	int line; /* a socket to the other process */
};

/* Where the other process's memory is. */
struct remote {
	char *memory;
	uint32_t rkey;
};

static inline struct pair pair_fork(void)
{
	int lines[2];

	must(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lines), "socketpair");

	pid_t child = fork();

	must(child >= 0, "fork");
	prctl(PR_SET_NAME, child ? "client" : "server");
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(lines[!child]);
	return (struct pair){ !child, lines[child != 0] };
}

/* Gives the other process's bytes for these. */
static inline void pair_swap(struct pair pair, void *bytes, size_t length)
{
	must(write(pair.line, bytes, length) > 0 && read(pair.line, bytes, length) > 0,
	     "talking to the other process");
}

/* Returns once both have come this far. */
static inline void pair_meet(struct pair pair)
{
	pair_swap(pair, &(char){ 0 }, 1);
}

/* What connects a queue pair to the other process's. It waits for a receive for ever. */
static inline struct ibv_qp_attr pair_attributes(struct pair pair, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = self_attributes(qp);

	attr.rnr_retry = 7;
	attr.min_rnr_timer = 12;
	pair_swap(pair, &attr.dest_qp_num, sizeof(attr.dest_qp_num));
	return attr;
}

static inline void pair_connect(struct pair pair, struct ibv_qp *qp)
{
	self_connect(qp, pair_attributes(pair, qp));
	pair_meet(pair);
}

static inline struct self pair_open(struct pair pair)
{
	struct self self = self_create(IBV_QPT_RC, 4096);

	pair_connect(pair, self.qp);
	return self;
}

static inline struct remote pair_share(struct pair pair, const struct ibv_mr *mr)
{
	struct remote remote;

	memset(&remote, 0, sizeof(remote));
	remote.memory = mr->addr;
	remote.rkey = mr->rkey;
	pair_swap(pair, &remote, sizeof(remote));
	return remote;
}

/* Gives the exit status: the client's is the server's. */
static inline int pair_end(struct pair pair)
{
	int status = 0;

	if (!pair.is_server)
		wait(&status);
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static inline int pair_close(struct pair pair, const struct self *self)
{
	pair_meet(pair);
	self_close(self);
	return pair_end(pair);
}
