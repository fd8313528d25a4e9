/*
 * A cluster, as its first process has it. That process is the init of a PID namespace, so whatever
 * runs on any host ends with it. Its own network namespace holds the switch.
 */
#pragma once

#include "tools/cli/attach.h"

#include <signal.h>
#include <sys/resource.h>

#define COMMAND_FROM_LIBRARY "../../bin/softhca"

/* In the fabric's directory. */
#define CLUSTER_SOCKET_NAME "cluster"

enum namespace_kind {
	NAMESPACE_NET,
	NAMESPACE_UTS,
	NAMESPACE_IPC,
	NAMESPACE_MOUNT,
	NAMESPACE_KINDS
};

struct cluster_host {
	int namespaces[NAMESPACE_KINDS];
	int tap; /* with shaped links */

	/* What has been done of what the fabric says. */
	uint32_t side, power_changes;
	bool is_unplugged;
};

struct cluster {
	struct options options;
	struct attachment attachment;
	uint32_t host_count, run;
	int namespaces[NAMESPACE_KINDS]; /* the first process's own */
	struct cluster_host hosts[MAX_HOSTS];
	struct nl_sock *netlink;
	bool has_bridge[MAX_HOSTS]; /* by side */

	/* As the command was started, for the programs. */
	struct rlimit files;
	sigset_t blocked;
	bool ignores_children, has_terminal;
	int directory_fd;
	char directory[PATH_MAX];
};

static inline bool cluster_is_shaped(const struct cluster *cluster)
{
	return cluster->options.given & SHAPING_OPTIONS;
}

struct cluster_path {
	char text[PATH_MAX + 128];
};

/* A file in the fabric's directory, and a host's directory in that. */
struct cluster_path cluster_file(const struct cluster *cluster, const char *name);
struct cluster_path cluster_host_file(const struct cluster *cluster, uint32_t host,
				      const char *name);

/* Has the programs that this process starts keep a capability, or with -1 none. */
void cluster_pass_capability(int capability);
