#include "tools/cluster/cluster.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct cluster_path cluster_file(const struct cluster *cluster, const char *name)
{
	struct cluster_path path;

	snprintf(path.text, sizeof(path.text), "%s/%.64s", cluster->attachment.directory, name);
	return path;
}

struct cluster_path cluster_host_file(const struct cluster *cluster, uint32_t host,
				      const char *name)
{
	char inner[64];

	snprintf(inner, sizeof(inner), NODE_DIRECTORY_PREFIX "%u%s%s", host + 1, *name ? "/" : "",
		 name);
	return cluster_file(cluster, inner);
}

/* An ambient capability outlasts exec, and must be inheritable first. */
void cluster_pass_capability(int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	if (syscall(SYS_capget, &header, sets))
		return;
	sets[0].inheritable = capability < 0 ? 0 : 1U << capability;
	sets[1].inheritable = 0;
	if (!syscall(SYS_capset, &header, sets) && capability >= 0)
		prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0);
}
