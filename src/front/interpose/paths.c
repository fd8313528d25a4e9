#include "front/interpose/paths.h"

#include "abi/identity.h"
#include "front/export.h"
#include "front/interpose/cm_device.h"
#include "front/interpose/kernel_device.h"
#include "front/interpose/mad_device.h"
#include "front/interpose/symbols.h"
#include "front/process.h"
#include "ipc/lease.h"
#include "ipc/session.h"
#include "util/os.h"
#include "util/owned.h"

#include <limits.h>

#define BY_DESCRIPTOR "/proc/self/fd/"

/* Returns what follows the prefix, or NULL. A run of slashes counts as one. */
EARLY static const char *skip_prefix(const char *path, const char *prefix)
{
	for (; *prefix; prefix++) {
		if (*path++ != *prefix)
			return NULL;
		while (*prefix == '/' && *path == '/')
			path++;
	}
	return path;
}

/* The tree has the host's entries of this directory too, but they are reached without it. */
EARLY static bool lists_pci_devices(const char *path)
{
	const char *rest = skip_prefix(path, "/sys/bus/pci/devices");

	while (rest && *rest == '/')
		rest++;
	return rest && (!*rest || *rest == '*' || skip_prefix(rest, PCI_DOMAIN ":"));
}

EARLY static bool names_our_driver(const char *path)
{
	const char *rest = skip_prefix(path, "/sys/bus/pci/drivers/");

	return rest && skip_prefix(rest, models[process_model].driver);
}

EARLY bool paths_is_ours(const char *path)
{
	return path &&
	       (skip_prefix(path, "/sys/class/infiniband") ||
		skip_prefix(path, "/sys/class/misc/rdma_cm") ||
		skip_prefix(path, "/sys/devices/pci" PCI_DOMAIN ":") || names_our_driver(path) ||
		lists_pci_devices(path) || skip_prefix(path, "/dev/infiniband")) &&
	       session_directory();
}

static bool is_number(const char *text)
{
	return text && *text && !text[strspn(text, "0123456789")];
}

bool paths_open_device(const char *path, int flags, int *result)
{
	const char *cm = skip_prefix(path, "/dev/infiniband/rdma_cm");
	const char *issm = skip_prefix(path, "/dev/infiniband/issm");
	const char *number = issm ? issm : skip_prefix(path, "/dev/infiniband/umad");

	const char *uverbs = kernel_device ? skip_prefix(path, "/dev/infiniband/uverbs") : NULL;

	if (is_number(uverbs) && !(flags & O_PATH))
		*result = kernel_device->open(
			(uint32_t)min_u64(strtoul(uverbs, NULL, 10), UINT32_MAX), flags);
	else if (cm && !*cm)
		*result = cm_device_open(flags);
	else if (is_number(number) && !(flags & O_PATH))
		*result = mad_device_open((uint32_t)min_u64(strtoul(number, NULL, 10), UINT32_MAX),
					  issm, flags);
	else
		return false;
	return true;
}

/* On a connection of its own: the caller may hold any lock, or never use a verb. */
static int ask(enum control_op op, struct message_fds *fds)
{
	struct control_message message = { (int32_t)op, .tree = { session_node(), process_model } };
	int saved = errno, fd = lease_connect(session_directory());
	int ret = fd < 0 ? fd : control_call(fd, &message, NULL, fds);

	os_close(&fd);
	errno = saved;
	return ret;
}

/* For a process that has given up the fabric's user, and so cannot enter its directory. */
static int borrowed_tree(void)
{
	static _Atomic int tree = -1;
	struct message_fds fds;
	int none = -1;

	if (tree < 0 && !ask(CONTROL_TREE, &fds)) {
		int fd = owned_hide_for_children(fds.fd[0]);

		if (!atomic_compare_exchange_strong(&tree, &none, fd))
			os_close(&fd);
	}
	return tree;
}

/* The default model's is always there. */
static void ask_for_tree(void)
{
	static _Atomic bool is_built;
	struct message_fds fds;

	if (process_model == MODEL_SOFTHCA || is_built || ask(CONTROL_TREE, &fds))
		return;
	message_close_fds(&fds);
	is_built = true;
}

const char *paths_redirect(const char *path, char *buffer)
{
	bool is_own = control_owns_directory(session_directory());
	int tree = is_own ? -1 : borrowed_tree();

	/* Once the fabric has ended, anyone may put a tree of their own in its place. */
	if (!is_own && tree < 0)
		return lists_pci_devices(path) ? path : "";
	ask_for_tree();
	if (strstr(path, "counters"))
		ask(CONTROL_COUNTERS, NULL);

	int length = is_own ? snprintf(buffer, PATH_MAX, "%s/%s%s", session_directory(),
				       models[process_model].tree, path)
			    : snprintf(buffer, PATH_MAX, BY_DESCRIPTOR "%d%s", tree, path);

	return length < PATH_MAX ? buffer : path;
}

void paths_restore(char *path)
{
	const char *rest = skip_prefix(path, BY_DESCRIPTOR);

	if (rest)
		rest = strchr(rest, '/');
	for (const char *at = path; !rest && (at = strchr(at, '/')); at++) {
		const char *inside = skip_prefix(at + 1, models[process_model].tree);

		if (inside &&
		    (skip_prefix(inside, "/sys") || skip_prefix(inside, "/dev/infiniband")))
			rest = inside;
	}
	if (rest)
		memmove(path, rest, strlen(rest) + 1);
}

/* realpath() would walk through the fabric's directory. */
static char *resolve_by_descriptor(const char *path, char *result)
{
	char target[PATH_MAX] = "", link[32];
	int fd = os_open(AT_FDCWD, path, O_PATH);

	snprintf(link, sizeof(link), BY_DESCRIPTOR "%d", fd);

	long ret =
		fd < 0 ? fd : sys_call(SYS_readlinkat, AT_FDCWD, link, target, sizeof(target) - 1);

	os_close(&fd);
	if (ret < 0)
		return as_object((int)ret, NULL);
	return result ? memcpy(result, target, (size_t)ret + 1) : strdup(target);
}

char *paths_resolve(const char *path, char *result)
{
	char buffer[PATH_MAX];
	const char *real = paths_redirect(path, buffer);

	result = skip_prefix(real, BY_DESCRIPTOR)
			 ? resolve_by_descriptor(real, result)
			 : NEXT(__typeof__(&realpath), "realpath")(real, result);
	if (result)
		paths_restore(result);
	return result;
}
