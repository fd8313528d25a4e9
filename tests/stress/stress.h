/*
 * The stress driver. Workers connect to each other at random, and check all their traffic against a
 * model of memory and of completion order. The overseer kills and stops them meanwhile.
 *
 * Beside them, the threads of one more process move pages under each other.
 *
 * They share a board, which does not pass through the adapter. On it a worker finds out whether an
 * error had a cause.
 */
#pragma once

#include "chance.h"

#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <sys/types.h>

#define WORKERS 5
#define ELDER 0 /* the worker that is never killed, so that what it leaks adds up */
#define CONNECTIONS 6
#define PATIENCE_S 60

struct seat {
	pid_t pid;
	_Atomic uint32_t life; /* raised before each kill */
	_Atomic uint16_t port; /* 0 until it listens */
	_Atomic uint32_t datagram_qpn;
	union ibv_gid gid;
	uint16_t lid;
	_Atomic bool is_in_verb, has_sent_to_itself;
	_Atomic uint32_t established, obeyed;
	_Atomic uint64_t turns, completions, connections, bytes;
	struct notice {
		_Atomic uint64_t id;	/* of the connection; 0 once this end may break it */
		_Atomic uint64_t taken; /* messages that it has checked */
	} notices[CONNECTIONS];
};

enum order { ORDER_WORK, ORDER_SHUN, ORDER_REST, ORDER_LEAVE };

struct board {
	struct seat seats[WORKERS];
	/* A worker that has carried out the order puts its serial number in `obeyed`. */
	_Atomic uint32_t order_serial, order, shunned;
	/* For the process of threads.c, and what it has done. */
	_Atomic bool threads_must_end;
	_Atomic uint64_t regions, moves, forks, calls;
};

extern struct board *board;

double now_s(void);

void worker_run(unsigned number, uint64_t seed);

/* Nobody signals this process, so no call of its may end early. */
void threads_run(uint64_t seed);

/* These two need the elder at rest, and the others dead. */
void census_take_first(void);
void census_require_level(void);
