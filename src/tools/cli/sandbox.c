#include "tools/cli/sandbox.h"

#include "tools/cli/report.h"
#include "util/os.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

int sandbox_write(const char *path, const char *text)
{
	SCOPED(os_close) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

int sandbox_bind(const char *source, const char *target)
{
	return mount(source, target, NULL, MS_BIND | MS_REC, NULL) ? -errno : 0;
}

static int map_to_itself(const char *path, unsigned id)
{
	char line[32];

	snprintf(line, sizeof(line), "%u %u 1", id, id);
	return sandbox_write(path, line);
}

int sandbox_try(int flags)
{
	unsigned user = geteuid(), group = getegid();
	int ret = 0;

	if (!os_has_capability(CAP_SYS_ADMIN) ||
	    (flags & CLONE_NEWNET && !os_has_capability(CAP_NET_ADMIN)))
		ret = unshare(CLONE_NEWUSER) ? -errno : sandbox_write("/proc/self/setgroups", "deny") ?: map_to_itself("/proc/self/uid_map", user) ?: map_to_itself("/proc/self/gid_map", group);
	return ret || !(unshare(flags) || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL)) ? ret
											   : -errno;
}

static bool setting_is(const char *path, const char *value)
{
	char text[16];

	return os_read_text(AT_FDCWD, path, text, sizeof(text)) > 0 && !strcmp(text, value);
}

/* How to allow user namespaces on this host. */
static const char *find_fix(void)
{
	if (setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
		return "as root, run 'sysctl user.max_user_namespaces=10000'";
	if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
		return "as root, run 'sysctl kernel.unprivileged_userns_clone=1'";
	if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
		return "as root, run 'sysctl kernel.apparmor_restrict_unprivileged_userns=0'";
	return "in a container, start that with '--security-opt seccomp=unconfined --security-opt "
	       "apparmor=unconfined --security-opt systempaths=unconfined'; on a host, raise the "
	       "sysctl user.max_user_namespaces";
}

bool sandbox_enter(int flags, const char *what)
{
	int ret = sandbox_try(flags);

	return !ret || fail(false, "%s needs user namespaces, and they are forbidden here (%s); %s",
			    what, strerror(-ret), find_fix());
}

/* The kernel lets a user's mount be no more permissive than the one that the user can see. */
bool sandbox_mount_anew(const char *type, const char *path)
{
	struct statvfs old = { 0 };

	statvfs(path, &old);

	unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC |
			      (old.f_flag & (MS_RDONLY | MS_NOATIME | MS_NODIRATIME)) |
			      (old.f_flag & (ST_RELATIME | ST_NOATIME) ? 0 : MS_STRICTATIME);

	return !mount(type, path, type, flags, NULL) ||
	       fail(false,
		    "cannot mount %s: %s; if this is a container that hides parts of it, start "
		    "that with '--security-opt systempaths=unconfined'",
		    path, strerror(errno));
}
