#include "mem/holds.h"

#include "mem/pages_session.h"
#include "util/os.h"
#include "util/vma.h"

#include <linux/major.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <termios.h>

#define TUN_MINOR 200
#define FUSE_MINOR 229

/* The drivers of GPUs and VFIO pin pages, and not all of them count those. */
static bool is_pinning_device(int fd, dev_t device)
{
	struct termios terminal;

	if (major(device) == MISC_MAJOR)
		return minor(device) != TUN_MINOR && minor(device) != FUSE_MINOR;
	return major(device) != MEM_MAJOR && sys_call(SYS_ioctl, fd, TCGETS, &terminal) &&
	       major(device) - UNIX98_PTY_SLAVE_MAJOR >= UNIX98_PTY_MAJOR_COUNT; /* hung up */
}

static bool is_xdp_socket(int fd)
{
	int family = 0;

	sys_call(SYS_getsockopt, fd, SOL_SOCKET, SO_DOMAIN, &family,
		 &(socklen_t){ sizeof(family) });
	return family == AF_XDP;
}

/* A userfaultfd would lose its ranges, and a move would wait for its stopped reader. */
static bool is_ring_or_userfaultfd(const struct procfs_list *list)
{
	char link[32] = "";

	sys_call(SYS_readlinkat, list->fd, list->name, link, sizeof(link) - 1);
	return procfs_after(link, "anon_inode:[io_uring]") ||
	       procfs_after(link, "anon_inode:[userfaultfd]");
}

static bool has_holding_descriptor(void)
{
	int directory = (int)sys_call(SYS_openat, AT_FDCWD, "/proc/thread-self/fd",
				      O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat anonymous = { 0 }, file = { 0 };
	struct procfs_list list;
	bool found = false;

	if (directory < 0)
		return true;
	sys_call(SYS_fstat, pages_session->doorbell, &anonymous);
	procfs_list_start(&list, directory);
	for (int fd; !found && (fd = procfs_list_next(&list)) >= 0;)
		found = !sys_call(SYS_fstat, fd, &file) &&
			(S_ISCHR(file.st_mode)	  ? is_pinning_device(fd, file.st_rdev)
			 : S_ISSOCK(file.st_mode) ? is_xdp_socket(fd)
						  : file.st_dev == anonymous.st_dev &&
							    is_ring_or_userfaultfd(&list));
	sys_call(SYS_close, directory);
	return found;
}

/* AIO has no descriptor, and an io_uring can outlive its own. */
static bool maps_a_ring(void)
{
	struct vma_reader reader;
	struct vma vma;
	bool found = vma_open(&reader, VMA_SHARED);

	while (!found && vma_next(&reader, ALL_ADDRESSES, &vma))
		found = procfs_after(vma.name, "anon_inode:[io_uring]") ||
			procfs_after(vma.name, "/[aio]");
	vma_close(&reader);
	return found;
}

static uint64_t next_number(struct procfs_file *file, const char *label)
{
	const char *text = procfs_find(file, label);
	uint64_t value = 0;

	procfs_number(&text, 10, &value);
	return value;
}

static uint64_t host_aio_events(void)
{
	struct procfs_file file;
	uint64_t events =
		procfs_open(&file, AT_FDCWD, "/proc/sys/fs/aio-nr") ? 0 : next_number(&file, "");

	procfs_close(&file);
	return events;
}

bool holds_may_exist(uint64_t moved_bytes)
{
	/*
	 * A look at every mapping holds until the size of those that are not private data changes.
	 */
	static struct {
		uint64_t other_kib, aio_events;
		bool found_ring;
	} last;
	struct procfs_file status;

	if (procfs_open(&status, AT_FDCWD, "/proc/thread-self/status"))
		return true;

	uint64_t other_kib = next_number(&status, "VmSize:") - moved_bytes / KIB;
	uint64_t pinned_kib = next_number(&status, "VmPin:");

	other_kib -= next_number(&status, "VmData:");
	other_kib -= next_number(&status, "VmStk:");
	procfs_close(&status);
	if (pinned_kib || has_holding_descriptor())
		return true;

	uint64_t aio_events = host_aio_events();

	if (last.found_ring || other_kib != last.other_kib || aio_events != last.aio_events)
		last.found_ring = maps_a_ring();
	last.other_kib = other_kib;
	last.aio_events = aio_events;
	return last.found_ring;
}
