#include "tools/cli/subnet.h"

#include "manager/topology.h"
#include "tools/cli/report.h"
#include "tools/cli/text_file.h"
#include "util/os.h"

struct files {
	struct topology topology;
	char *names[TOPOLOGY_MAX_FILES];
	unsigned count;
};

/* A name is taken from the directory of the file that has it. */
static char *include(struct topology *topology, const char *name, unsigned *file)
{
	struct files *files = container_of(topology, struct files, topology);
	const char *parent = files->count ? files->names[*file] : "", *slash = strrchr(parent, '/');

	if (files->count == TOPOLOGY_MAX_FILES)
		return fail(NULL, "a topology can have %d files", TOPOLOGY_MAX_FILES);
	if (asprintf(&files->names[files->count], "%.*s%s",
		     slash && *name != '/' ? (int)(slash + 1 - parent) : 0, parent, name) < 0)
		return NULL;
	*file = files->count++;
	return text_file_read(files->names[*file], "topology", TOPOLOGY_FILE_KIB);
}

bool subnet_read_topology(struct options *options)
{
	struct files files = { .topology.include = include };
	struct topology *topology = &files.topology;
	unsigned first = 0;

	if (!options->topology_file)
		return true;

	char *text = include(topology, options->topology_file, &first);
	bool is_good = text && topology_parse(topology, text) &&
		       topology_build(topology, &options->subnet_fd, &options->settings.topology);

	if (text && !is_good && topology->place.line)
		report("%s, line %u: %s", files.names[topology->place.file], topology->place.line,
		       topology->error.text);
	else if (text && !is_good)
		report("%s: %s", options->topology_file, topology->error.text);
	free(text);
	topology_fini(topology);
	while (files.count)
		free(files.names[--files.count]);
	return is_good;
}

bool subnet_find_node(const struct subnet *subnet, const char *name, uint32_t *node)
{
	uint32_t count = topology_find(subnet, name, node);

	if (!count)
		return fail(
			false, "the subnet has no node '%s'; its first is '%s', and its last '%s'",
			name, subnet->nodes[0].name, subnet->nodes[subnet->node_count - 1].name);
	return count == 1 || fail(false, "'%s' means %u nodes; name one by its ID, such as '%s'",
				  name, count, subnet->nodes[*node].name);
}

static int open_view(struct attachment *attachment, uint32_t node)
{
	struct message_fds fds;
	int ret = control_call(attachment->socket, CONTROL_REQUEST(CONTROL_VIEW, .node = node),
			       NULL, &fds);

	if (!ret && fds.count && !attachment->subnet &&
	    !(attachment->subnet = subnet_map(fds.fd[VIEW_FD_SUBNET])))
		ret = -ENOMEM;
	message_close_fds(&fds);
	return ret;
}

bool view_find_host(const struct fabric *fabric, const char *name, uint32_t *host)
{
	int found = cluster_find_host(fabric, name);

	*host = (uint32_t)found;
	return found >= 0 ||
	       fail(false, "the cluster has no host '%s'; its first is '%s', and its last '%s'",
		    name, fabric->hosts[0].name,
		    fabric->hosts[fabric->settings.host_count - 1].name);
}

static bool choose_node(struct attachment *attachment, const char *name, uint32_t *node)
{
	if (!fabric_is_cluster(attachment->fabric))
		return subnet_find_node(attachment->subnet, name, node);

	int own = cluster_find_namespace(attachment->fabric, os_namespace("net"));

	attachment->host = own < 0 ? 0 : (uint32_t)own;
	if (name && !view_find_host(attachment->fabric, name, &attachment->host))
		return false;
	*node = attachment->host;
	return true;
}

bool view_enter(struct attachment *attachment, const struct options *options)
{
	size_t length = strlen(attachment->directory);
	bool is_cluster = fabric_is_cluster(attachment->fabric);
	int ret = fabric_link(attachment->fabric)->has_subnet ? open_view(attachment, 0) : 0;

	/* The command that starts a cluster has yet to make its hosts. */
	if (!ret && (is_cluster ? !attachment->has_started : options->node != NULL)) {
		if (!choose_node(attachment, options->node, &attachment->node))
			return false;
		ret = open_view(attachment, ++attachment->node);
		snprintf(attachment->directory + length, sizeof(attachment->directory) - length,
			 "/" NODE_DIRECTORY_PREFIX "%u", attachment->node);
	}
	if (ret == -ENODEV)
		return fail(false,
			    "'%s' is no adapter of up to %d ports, so no program can run on it",
			    options->node, MAX_PORTS);
	if (ret == -EUSERS)
		return fail(false, "programs run on %d nodes already, which is the limit",
			    MAX_ADAPTERS);
	return !ret || fail(false, "cannot join the subnet: %s", strerror(-ret));
}
