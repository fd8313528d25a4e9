/* All that the manager has, and what it knows of each connection. */
#pragma once

#include "manager/domains.h"
#include "manager/mad_files.h"
#include "manager/networking.h"
#include "manager/proxy_ack.h"

/* injector.c's. */
struct injector {
	struct timing {
		uint64_t start_ns, end_ns, flap_ns; /* each NEVER while it is not due */
		bool holds_link_down;
	} timings[MAX_INJECTIONS];
	uint32_t run_holders[MAX_RUNS], next_run;
};

/* guest_requests.c's. */
struct guests {
	struct guest *of_device[MAX_ADAPTERS];
	union ibv_gid *host_address; /* in the first port's table, if it is there for their sake */
};

struct service {
	struct fabric *fabric;
	int fabric_fd;
	bool kept, ended;
	struct members members;
	struct cm cm;
	struct networking networking;
	struct proxy_ack proxy_ack;
	struct table channels;
	struct domains domains;
	struct views views;
	uint64_t mounts_due_ns; /* see mounts.h */
	uint32_t mount_count;
	struct injector injector;
	int journal_fd; /* while it has readers */
	uint32_t journal_readers, tracers;
	int cluster_doorbell; /* for a cluster's first process, or -1 */

	/* For InfiniBand. */
	struct subnet *subnet;
	int subnet_fd;
	struct watcher doorbell;
	struct management management;
	struct mad_files mad_files;

	struct guests guests;
};

/* One connection. */
struct client {
	pid_t pid;
	bool greeted;
	struct member_entry *member; /* once it has joined */
	struct view *view;	     /* once it has chosen one */
	struct list channels;
	struct interface *interface; /* or NULL */
	struct guest *guest;	     /* or NULL */
	uint32_t run;		     /* that it holds, or 0 */
	uint32_t capture;	     /* the place of its capture plus one, or 0 */
	uint32_t journal_use;	     /* enum journal_use */
};
