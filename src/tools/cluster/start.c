#include "tools/cluster/start.h"

#include "manager/topology.h"
#include "tools/cli/fault.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "tools/cli/supervisor.h"
#include "tools/cluster/init.h"
#include "util/os.h"

#include <sched.h>
#include <sys/socket.h>

#define DEFAULT_HOSTS 2
#define DEFAULT_QUEUE_BYTES 256000

/* What a link holds between its two ends is kept in memory. */
#define MAX_BYTES_IN_FLIGHT 1e9

static bool count_topology(struct options *options)
{
	struct subnet *subnet = subnet_map(options->subnet_fd);
	uint32_t *wanted = &options->settings.host_count, count = 0;

	if (!subnet)
		return fail(false, "out of memory");
	for (uint32_t i = 0; i < subnet->node_count; i++)
		count += topology_takes_programs(&subnet->nodes[i]);
	munmap(subnet, subnet->bytes);
	if (*wanted > count)
		return fail(false, "--hosts is %u, and %s has only %u adapters", *wanted,
			    options->topology_file, count);
	if (!*wanted && count > MAX_HOSTS)
		return fail(false,
			    "%s has %u adapters, and a cluster up to %d hosts; --hosts N takes the "
			    "first N",
			    options->topology_file, count, MAX_HOSTS);
	*wanted = *wanted ?: count;
	return true;
}

static bool count_hosts(struct options *options)
{
	struct fabric_settings *settings = &options->settings;

	if (options->topology_file)
		return count_topology(options);
	settings->host_count = settings->host_count ?: DEFAULT_HOSTS;

	uint32_t devices = settings->host_count * settings->device_count;

	if (devices > MAX_ADAPTERS)
		return fail(false, "the hosts would have %u adapters, and a cluster can have %d",
			    devices, MAX_ADAPTERS);
	return settings->link != LINK_INFINIBAND ||
	       devices * settings->port_count <= MAX_NODE_PORTS ||
	       fail(false,
		    "the hosts would have %u ports, and one switch has %d; give a --topology",
		    devices * settings->port_count, MAX_NODE_PORTS);
}

/* Shaping a link stands for --path wire. */
static bool check_shape(struct options *options)
{
	struct link_shape *shape = &options->shape;
	uint64_t given = options->given & SHAPING_OPTIONS;

	if (!given)
		return true;

	const char *name = options_name((enum option_id)__builtin_ctzll(given));

	if (options->settings.link == LINK_INFINIBAND)
		return fail(false,
			    "--%s is for Ethernet, and an InfiniBand subnet has no congestion",
			    name);
	if (options->given & OPTION_BIT(OPTION_PATH) && options->settings.path != PATH_WIRE)
		return fail(false, "--%s is for packets, so it cannot go with --path auto", name);
	if (!shape->bits_per_s && (shape->queue_bytes || shape->mark_bytes))
		return fail(false, "only a link with a rate has a queue; give --link-rate too");
	if ((double)shape->bits_per_s / 8 * (double)shape->delay_ns / NS_PER_S >
	    MAX_BYTES_IN_FLIGHT)
		return fail(false, "at that rate and delay a link would hold more than 1GB");
	options->settings.path = PATH_WIRE;
	shape->queue_bytes = shape->queue_bytes ?: DEFAULT_QUEUE_BYTES;
	return shape->mark_bytes < shape->queue_bytes ||
	       fail(false,
		    "--link-mark must be below the queue's size, %" PRIu64
		    " bytes; see --link-queue",
		    shape->queue_bytes);
}

/* From a shell, whose process group has gone with it. */
static void take_terminal_back(void)
{
	pid_t holder = tcgetpgrp(STDIN_FILENO);

	if (holder > 0 && kill(-holder, 0) && errno == ESRCH) {
		signal(SIGTTOU, SIG_IGN);
		tcsetpgrp(STDIN_FILENO, getpgrp());
	}
}

/* Only init learns how the program has ended, and no signal can end init itself. */
static int start_with(struct faults *faults, const struct options *options)
{
	bool has_terminal = tcgetpgrp(STDIN_FILENO) == getpgrp();
	int lifeline[2], status, told;

	if (!sandbox_enter(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS, "a cluster"))
		return EXIT_OURS;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lifeline))
		return fail(EXIT_OURS, "cannot make a socket: %s", strerror(errno));
	if (supervisor_fork_lasting(&status)) {
		close(lifeline[0]);
		told = init_run(options, faults, lifeline[1], has_terminal);
		_exit(send(lifeline[1], &told, sizeof(told), MSG_NOSIGNAL) < 0);
	}
	if (recv(lifeline[0], &told, sizeof(told), MSG_DONTWAIT) == sizeof(told))
		status = told;
	if (has_terminal)
		take_terminal_back();
	return supervisor_imitate(status);
}

int cluster_start(struct options *options)
{
	struct fabric_settings *settings = &options->settings;
	char *program = program_or_shell(options->arguments)[0], path[PATH_MAX];

	if (!count_hosts(options) || !check_shape(options))
		return EXIT_USAGE;
	if (!(options->given & OPTION_BIT(OPTION_FABRIC)))
		snprintf(settings->name, sizeof(settings->name), "cluster-%06" PRIx64,
			 os_random() % (1U << 24));
	if (!settings->netdev[0])
		strcpy(settings->netdev, "eth0");
	if (!strcmp(settings->netdev, "lo") || !strcmp(settings->netdev, CLUSTER_IPOIB_NAME))
		return fail(EXIT_USAGE,
			    "in a cluster --netdev names the hosts' Ethernet interface, which "
			    "cannot be '%s'",
			    settings->netdev);

	/* The cluster adds these to the PATH. */
	int ret = !strcmp(program, "softhca") || !strcmp(program, "ssh")
			  ? 0
			  : program_find(program, path);

	return ret ? program_cannot_run(program, -ret) : faults_with(options, start_with);
}
