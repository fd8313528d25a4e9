/* This process's place in its fabric: the line to the manager, and its own arena. */
#pragma once

#include "abi/subnet.h"
#include "ipc/arena.h"
#include "ipc/control.h"
#include "ipc/debug_settings.h"
#include "ipc/explain.h"

struct session {
	/* Rises in the child of a fork. An object of an earlier epoch is the parent's. */
	uint32_t epoch;
	uint32_t id;		     /* 0 until it has joined */
	_Atomic bool lost;	     /* the manager has gone */
	_Atomic bool has_other_user; /* than when it joined */
	struct fabric *fabric;
	struct member *member;
	int socket, doorbell;
	struct device_range devices;
	struct subnet *subnet; /* these two only on InfiniBand */
	int manager_doorbell;
	struct arena arena;
};

extern struct session session;

/* The fabric's directory, or NULL if the program does not run under softhca. */
const char *session_directory(void);

/* Its node, as CONTROL_VIEW takes it. */
uint32_t session_node(void);

/*
 * Both do nothing the second time, and return 0 or a negative errno. Callers serialise.
 * session_connect() is enough to see the adapters; session_join() makes this process a member.
 */
int session_connect(void);
int session_join(void);

/* Before a change of user: makes sure that root, and its children, can still reach the fabric. */
void session_keep_way_in(void);

/* Brings `has_other_user` up to date, and returns whether it has changed. */
bool session_check_user(void);

/* Makes the calling thread, which must live as long as the process, the sign that it lives. */
void session_show_presence(void);

/* control_call() to the manager, from any thread. */
int session_call(struct control_message *message, const struct message_fds *give,
		 struct message_fds *take);

/* The same, for a request of two numbers that gives nothing but descriptors. */
int session_ask(enum control_op op, uint32_t a, uint32_t b, struct message_fds *take);

/* In the child of a fork. */
void session_forget(void);
