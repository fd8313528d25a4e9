#include "tools/cluster/host.h"

#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "tools/cli/sysfs_mount.h"
#include "tools/cluster/wiring.h"
#include "util/os.h"

#include <dirent.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define SHARED_MEMORY "/dev/shm"
#define CGROUPS "/sys/fs/cgroup"

static const char *const namespace_names[NAMESPACE_KINDS] = { "net", "uts", "ipc", "mnt" };

static bool keep_namespaces(int *fds)
{
	char path[32];

	for (enum namespace_kind kind = 0; kind < NAMESPACE_KINDS; kind++) {
		snprintf(path, sizeof(path), "/proc/self/ns/%s", namespace_names[kind]);
		if ((fds[kind] = os_open(AT_FDCWD, path, O_RDONLY)) < 0)
			return fail(false, "cannot open %s: %s", path, strerror(-fds[kind]));
	}
	return true;
}

static bool enter_namespaces(const int *fds)
{
	for (enum namespace_kind kind = 0; kind < NAMESPACE_KINDS; kind++)
		if (setns(fds[kind], 0))
			return fail(false, "cannot enter a host's namespace: %s", strerror(errno));
	return true;
}

/* A name service's cache would answer with what the real host has. */
bool hosts_prepare(struct cluster *cluster)
{
	if (unshare(CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS))
		return fail(false, "cannot make namespaces: %s", strerror(errno));
	mount("tmpfs", "/var/run/nscd", "tmpfs", 0, NULL);
	return sandbox_mount_anew("proc", "/proc") && keep_namespaces(cluster->namespaces);
}

/* ---- Files ---- */

/* For a directory that was opened before a mount covered it. */
static int bind_again(int covered, const char *path)
{
	char source[32];

	snprintf(source, sizeof(source), "/proc/self/fd/%d", covered);
	return sandbox_bind(source, path);
}

/* The fabric's directory is usually in there, and stays shared. */
static int renew_shared_memory(const struct cluster *cluster)
{
	const char *directory = cluster->attachment.directory;
	SCOPED(os_close) int fabric = os_open(AT_FDCWD, directory, O_PATH);
	char path[PATH_MAX];

	if (mount("tmpfs", SHARED_MEMORY, "tmpfs", MS_NOSUID | MS_NODEV, NULL))
		return errno == ENOENT ? 0 : -errno;
	if (!access(directory, F_OK))
		return 0;
	for (const char *end = directory; *end;) {
		end = strchrnul(end + 1, '/');
		snprintf(path, sizeof(path), "%.*s", (int)(end - directory), directory);
		mkdir(path, 0700);
	}
	return bind_again(fabric, directory);
}

static int mount_shared_memory(const struct cluster *cluster, uint32_t host)
{
	struct cluster_path node = cluster_host_file(cluster, host, ""),
			    here = cluster_file(cluster, OWN_NODE_DIRECTORY);

	mkdir(here.text, 0700);
	if (symlink(basename(node.text), cluster_host_file(cluster, host, OWN_NODE_LINK).text) &&
	    errno != EEXIST)
		return -errno;
	return renew_shared_memory(cluster) ?: sandbox_bind(node.text, here.text);
}

/* Where the real host has no such file, neither has this one. */
static int replace_file(const struct cluster *cluster, uint32_t host, const char *path,
			const char *text)
{
	struct cluster_path own = cluster_host_file(cluster, host, basename(path));

	return access(path, F_OK) ? 0 : sandbox_write(own.text, text) ?: sandbox_bind(own.text, path);
}

/* UCX and NCCL tell hosts apart by the boot ID. */
static int replace_identity(const struct cluster *cluster, uint32_t host)
{
	char name[HOST_NAME_BYTES + 1], machine[40], boot[40];

	snprintf(name, sizeof(name), "%.63s\n", cluster->attachment.fabric->hosts[host].name);
	snprintf(machine, sizeof(machine), "%016" PRIx64 "%016" PRIx64 "\n", os_random(),
		 os_random());
	snprintf(boot, sizeof(boot), "%.8s-%.4s-4%.3s-8%.3s-%.12s\n", machine + 20, machine + 16,
		 machine + 13, machine + 10, machine);
	return replace_file(cluster, host, "/etc/hostname", name) ?: replace_file(cluster, host, "/etc/machine-id", machine) ?: replace_file(cluster, host, "/proc/sys/kernel/random/boot_id", boot);
}

/* A new sysfs lists the host's own interfaces. */
static bool mount_files(const struct cluster *cluster, uint32_t host)
{
	SCOPED(os_close) int cgroups = os_open(AT_FDCWD, CGROUPS, O_PATH);
	const struct attachment *attachment = &cluster->attachment;

	if (!sandbox_mount_anew("sysfs", "/sys"))
		return false;
	bind_again(cgroups, CGROUPS);

	int ret = replace_identity(cluster, host) ?: sandbox_bind(cluster_file(cluster, "hosts").text, "/etc/hosts") ?: mount_shared_memory(cluster, host);

	if (ret)
		return fail(false, "cannot mount a host's files: %s", strerror(-ret));
	return sysfs_mount(attachment, host + 1, cluster_host_file(cluster, host, "").text,
			   attach_model(attachment, &cluster->options));
}

static bool tell_manager(const struct cluster *cluster, uint32_t host, int doorbell)
{
	struct message_fds fds = { HOST_FDS,
				   { cluster->hosts[host].namespaces[NAMESPACE_NET], doorbell } };
	int ret = control_call(cluster->attachment.socket,
			       CONTROL_REQUEST(CONTROL_HOST, .node = host + 1), &fds, NULL);

	return !ret || fail(false, "the manager cannot bring %s up: %s",
			    cluster->attachment.fabric->hosts[host].name, strerror(-ret));
}

bool host_create(struct cluster *cluster, uint32_t host, int doorbell)
{
	const char *name = cluster->attachment.fabric->hosts[host].name;

	if (unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS) ||
	    sethostname(name, strlen(name)))
		return fail(false, "cannot make %s: %s%s", name, strerror(errno),
			    errno == ENOSPC ? "; the sysctls user.max_*_namespaces allow no more"
					    : "");

	bool is_made = keep_namespaces(cluster->hosts[host].namespaces) &&
		       wiring_connect(cluster, host) && tell_manager(cluster, host, doorbell) &&
		       mount_files(cluster, host);

	return enter_namespaces(cluster->namespaces) && !fchdir(cluster->directory_fd) && is_made;
}

/* ---- Processes ---- */

/* The directory may be one that this user cannot reach by its path. */
bool host_enter(const struct cluster *cluster, uint32_t host, const char *directory)
{
	if (!enter_namespaces(cluster->hosts[host].namespaces))
		return false;
	if (chdir(directory) && fchdir(cluster->directory_fd))
		return fail(false, "cannot enter %s: %s", directory, strerror(errno));
	setrlimit(RLIMIT_NOFILE, &cluster->files);
	signal(SIGCHLD, cluster->ignores_children ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &cluster->blocked, NULL);
	return true;
}

/* It is of no run, and its traffic counts in no summary. */
static _Noreturn void become_ipoib(const struct cluster *cluster, uint32_t host)
{
	char path[PATH_MAX];
	int null = os_open(AT_FDCWD, "/dev/null", O_RDWR);

	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	clearenv();
	if (!host_enter(cluster, host, "/") || !program_find_own(SOFTHCA_NIC_PROGRAM, path) ||
	    !program_environment(&(struct options){ .settings = cluster->options.settings },
				 MODEL_SOFTHCA, cluster_host_file(cluster, host, "").text,
				 program_set_variable))
		_exit(EXIT_OURS);
	closefrom(STDERR_FILENO + 1);
	cluster_pass_capability(CAP_NET_ADMIN);
	/* The hosts share this machine's CPUs. */
	execl(path, "softhca", "ipoib", "--daemon", "--channels=1", "--name=" CLUSTER_IPOIB_NAME,
	      NULL);
	_exit(program_cannot_run(path, errno));
}

bool hosts_boot(struct cluster *cluster, uint32_t first, uint32_t end)
{
	pid_t children[MAX_HOSTS];
	bool are_up = true;

	if (!cluster->attachment.subnet)
		return true;
	for (uint32_t host = first; host < end; host++)
		if (!(children[host] = fork()))
			become_ipoib(cluster, host);
	for (uint32_t host = first; host < end; host++) {
		int status;

		are_up &= children[host] > 0 && waitpid(children[host], &status, 0) > 0 &&
			  !status && wiring_address_ipoib(cluster, host);
	}
	return are_up || fail(false, "cannot bring IPoIB up");
}

static bool is_in(int process, enum namespace_kind kind, const ino_t *inodes, uint32_t count)
{
	struct stat namespace;
	char path[16];

	snprintf(path, sizeof(path), "ns/%s", namespace_names[kind]);
	if (fstatat(process, path, &namespace, 0))
		return false;
	while (count && inodes[count - 1] != namespace.st_ino)
		count--;
	return count;
}

/* A process that has made namespaces of its own is still the host's by those that it has kept. */
static bool kill_some(ino_t inodes[NAMESPACE_KINDS][MAX_HOSTS], uint32_t count)
{
	DIR *entries = opendir("/proc");
	bool has_killed = false;

	for (const struct dirent *entry; entries && (entry = readdir(entries));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		SCOPED(os_close)
		int process = pid > 1 ? os_open(dirfd(entries), entry->d_name, O_PATH) : -1;

		/* The manager enters the hosts' network namespaces. */
		for (enum namespace_kind kind = NAMESPACE_UTS;
		     process >= 0 && kind < NAMESPACE_KINDS; kind++)
			has_killed |=
				is_in(process, kind, inodes[kind], count) && !kill(pid, SIGKILL);
	}
	if (entries)
		closedir(entries);
	return has_killed;
}

void hosts_kill(const struct cluster *cluster, uint32_t first, uint32_t end)
{
	static ino_t inodes[NAMESPACE_KINDS][MAX_HOSTS];
	uint64_t deadline_ns = os_now_ns() + CONTROL_PATIENCE_S * NS_PER_S;

	for (enum namespace_kind kind = 0; kind < NAMESPACE_KINDS; kind++) {
		for (uint32_t host = first; host < end; host++) {
			struct stat namespace = { 0 };

			fstat(cluster->hosts[host].namespaces[kind], &namespace);
			inodes[kind][host - first] = namespace.st_ino;
		}
	}
	while (kill_some(inodes, end - first) && os_now_ns() < deadline_ns)
		os_sleep_ns(NS_PER_MS);
}

/* In a child, since a process with threads cannot change its mount namespace. */
void host_power_off(struct cluster *cluster, uint32_t host)
{
	int *ipc = &cluster->hosts[host].namespaces[NAMESPACE_IPC];

	hosts_kill(cluster, host, host + 1);

	pid_t child = fork();

	if (!child)
		_exit(!enter_namespaces(cluster->hosts[host].namespaces) ||
		      umount2(SHARED_MEMORY, MNT_DETACH) || mount_shared_memory(cluster, host));
	if (child > 0)
		waitpid(child, NULL, 0);
	if (unshare(CLONE_NEWIPC))
		return;
	os_close(ipc);
	*ipc = os_open(AT_FDCWD, "/proc/thread-self/ns/ipc", O_RDONLY);
	setns(cluster->namespaces[NAMESPACE_IPC], 0);
}
