#include "tools/cluster/environment.h"

#include "ipc/debug_settings.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"

#include <sys/stat.h>
#include <unistd.h>

#define HOSTFILE_VARIABLE "SOFTHCA_HOSTFILE"

static bool write_names(const struct cluster *cluster)
{
	FILE *hosts = fopen(cluster_file(cluster, "hosts").text, "we");
	FILE *names = fopen(cluster_file(cluster, "hostfile").text, "we");

	if (hosts)
		fputs("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n", hosts);
	for (uint32_t host = 0; hosts && names && host < cluster->host_count; host++) {
		const char *name = cluster->attachment.fabric->hosts[host].name;
		union ibv_gid ip = cluster_address(host, 0),
			      ipoib = cluster_address(host, CLUSTER_IPOIB_NETWORK);

		fprintf(names, "%s\n", name);
		fprintf(hosts, "%s\t%s\n", gid_to_text(&ip).text, name);
		if (cluster->attachment.subnet)
			fprintf(hosts, "%s\t%s-ib\n", gid_to_text(&ipoib).text, name);
	}

	bool has_hosts = hosts && !fclose(hosts);

	return names && !fclose(names) && has_hosts;
}

static bool link_program(const struct cluster *cluster, const char *own_name, const char *link)
{
	char path[PATH_MAX];

	return program_find_own(own_name, path) && !symlink(path, cluster_file(cluster, link).text);
}

bool environment_write_files(const struct cluster *cluster)
{
	return (write_names(cluster) && !mkdir(cluster_file(cluster, "bin").text, 0755) &&
		link_program(cluster, SOFTHCA_CLUSTER_PROGRAM, "bin/ssh") &&
		link_program(cluster, COMMAND_FROM_LIBRARY, "bin/softhca")) ||
	       fail(false, "cannot write the cluster's files in %s: %s",
		    cluster->attachment.directory, strerror(errno));
}

static bool put_first_in_path(const char *directory)
{
	const char *old = getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin";
	char *joined;

	if (!strncmp(old, directory, strlen(directory)))
		return true;
	if (asprintf(&joined, "%s:%s", directory, old) < 0)
		return fail(false, "out of memory");
	setenv("PATH", joined, 1);
	free(joined);
	return true;
}

/* docs/guides/cluster.md gives the reason for each. */
static void set_mpi_defaults(const struct cluster *cluster)
{
	struct cluster_path hostfile = cluster_file(cluster, "hostfile"),
			    ssh = cluster_file(cluster, "bin/ssh");
	bool has_ucx = cluster->options.settings.link != LINK_IWARP;
	bool has_devx = cluster->options.settings.model == MODEL_MLX5;
	const char *const defaults[][2] = {
		{ HOSTFILE_VARIABLE, hostfile.text },
		{ "OMPI_MCA_orte_default_hostfile", hostfile.text },
		{ "OMPI_MCA_plm_rsh_agent", ssh.text },
		{ "OMPI_MCA_rmaps_base_mapping_policy", "node" },
		{ "OMPI_MCA_rmaps_base_oversubscribe", "1" },
		{ "OMPI_MCA_hwloc_base_binding_policy", "none" },
		{ "PRTE_MCA_prte_default_hostfile", hostfile.text },
		{ "PRTE_MCA_plm_ssh_agent", ssh.text },
		{ "PRTE_MCA_rmaps_default_mapping_policy", "node:oversubscribe" },
		{ "PRTE_MCA_hwloc_default_binding_policy", "none" },
		{ "OMPI_MCA_mpi_yield_when_idle", "1" },
		{ "OMPI_MCA_pml", has_ucx ? "ucx" : NULL },
		{ "OMPI_MCA_osc", has_ucx ? "ucx,sm" : NULL },
		{ "OMPI_MCA_btl", "^ofi,openib,uct" },
		{ "OMPI_MCA_opal_common_ucx_tls", "any" },
		{ "OMPI_MCA_opal_common_ucx_devices", "any" },
		{ "UCX_FENCE_MODE", has_devx ? NULL : "weak" },
		{ "UCX_WARN_UNUSED_ENV_VARS", "n" },
		{ "HYDRA_HOST_FILE", hostfile.text },
		{ "HYDRA_LAUNCHER", "ssh" },
		{ "HYDRA_LAUNCHER_EXEC", ssh.text },
	};

	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		if (defaults[i][1])
			setenv(defaults[i][0], defaults[i][1], 0);
}

bool environment_set(const struct cluster *cluster, uint32_t host)
{
	char run[16];

	snprintf(run, sizeof(run), "%u", cluster->run);
	setenv(RUN_VARIABLE, run, 0);
	if (getenv("HOSTNAME"))
		setenv("HOSTNAME", cluster->attachment.fabric->hosts[host].name, 1);
	set_mpi_defaults(cluster);
	return put_first_in_path(cluster_file(cluster, "bin").text) &&
	       program_environment(&cluster->options, cluster->options.settings.model,
				   cluster_host_file(cluster, host, "").text, program_set_variable);
}
