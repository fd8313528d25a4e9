#include "front/uverbs/node.h"

#include "front/interpose/symbols.h"
#include "front/uar/uar.h"
#include "front/uverbs/destroy.h"
#include "front/uverbs/dispatch.h"
#include "front/uverbs/events.h"
#include "front/uverbs/mappings.h"
#include "front/uverbs/provider.h"
#include "hca/sharing.h"
#include "util/owned.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

static struct ufile *file_of(int fd)
{
	const struct uobject *object = uobject_of_fd(fd);

	return object && object->kind == U_DEVICE ? object->file : NULL;
}

/* Takes over the context, which may be NULL after an error in errno. */
/* NO-REASON: the verb has told why. */
static int add_file(int fd, uint32_t number, struct ibv_context *ibv)
{
	int error = -errno;
	struct ufile *file = calloc(1, sizeof(*file));
	struct uobject *object = NULL;

	if (file) {
		*file = (struct ufile){ ibv, error, number };
		list_init(&file->objects);
		object = uobject_create(file, U_DEVICE);
	}
	if (object && !owned_show(fd, file) && !uobject_set_fd(object, fd))
		return 0;
	if (object)
		uobject_free(object);
	if (ibv)
		ibv_close_device(ibv);
	free(file);
	return refuse_memory("a context");
}

static struct ibv_context *open_context(uint32_t number)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context = NULL;

	while (device && *device &&
	       (uint32_t)ibv_get_device_index(*device) != process_session->devices.first + number)
		device++;
	if (device && *device)
		context = ibv_open_device(*device);
	else if (device)
		errno = ENODEV;
	scoped_errno();
	ibv_free_device_list(devices);
	return context;
}

static int duplicate(int fd)
{
	return (int)sys_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0);
}

/* ---- The calls of the two libraries ---- */

/* The device of a descriptor that another context's was duplicated or sent from, or -1. */
static int device_to_import(int fd)
{
	uint32_t device = 0;
	int ret = LOCKED(process_start() ?: sharing_join(process_session, fd, &device));

	return ret ? -1 : (int)(device - process_session->devices.first);
}

/* NO-REASON: the verb has told why. */
static int import_file(int fd)
{
	int number = device_to_import(fd), own = number < 0 ? refuse_as(-EINVAL) : duplicate(fd);
	struct ibv_context *context = own < 0 ? NULL : ibv_import_device(own);

	if (context)
		return add_file(fd, (uint32_t)number, context);

	int ret = own < 0 ? own : -errno;

	os_close(&own);
	return ret;
}

static int hook_ioctl(int fd, unsigned long command, void *argument)
{
	struct ib_uverbs_ioctl_hdr *header = argument;

	if (command != RDMA_VERBS_IOCTL)
		return ioctl(fd, command, argument);

	int saved = errno;

	uverbs_lock();

	int ret = file_of(fd) ? 0 : import_file(fd);

	ret = ret ?: uverbs_dispatch(file_of(fd), header);
	uverbs_unlock();
	errno = saved;
	return as_status(ret);
}

static ssize_t hook_read(int fd, void *buffer, size_t size)
{
	struct uobject *object = uobject_of_fd(fd);
	ssize_t length = object ? uverbs_read(object, buffer, size) : 0;

	return !object ? read(fd, buffer, size) : length < 0 ? as_status((int)length) : length;
}

static int hook_fstat(int fd, struct stat *status)
{
	const struct ufile *file = file_of(fd);
	int ret = fstat(fd, status);
	int number = ret					     ? -1
		     : file					     ? (int)file->number
		     : S_ISREG(status->st_mode) && !status->st_nlink ? device_to_import(fd)
								     : -1;

	if (number >= 0) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = makedev(UVERBS_MAJOR, UVERBS_FIRST_MINOR + (unsigned)number);
	}
	return ret;
}

static int hook_fxstat(UNUSED int version, int fd, struct stat *status)
{
	return hook_fstat(fd, status);
}

/* Programs take the first device of the list, which follows the order of a directory. */
static struct dirent *hook_readdir(DIR *directory)
{
	static THREAD_LOCAL struct dirent *last;
	struct dirent next = { 0 };

	if (!last && !(last = calloc(1, sizeof(*last))))
		return readdir(directory);
	if (!telldir(directory))
		last->d_name[0] = '\0';
	rewinddir(directory);
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (strverscmp(entry->d_name, last->d_name) > 0 &&
		    (!next.d_name[0] || strverscmp(entry->d_name, next.d_name) < 0))
			memcpy(&next, entry, min_u64(entry->d_reclen, sizeof(next)));
	if (next.d_name[0])
		return memcpy(last, &next, sizeof(next));
	free(last);
	return last = NULL;
}

static void patch_libraries(void)
{
	static const struct symbol_patch patches[] = {
		{ "verbs_set_ops", (void *)provider_set_ops },
		{ "verbs_uninit_context", (void *)provider_end_context },
		{ "ioctl", (void *)hook_ioctl },
		{ "read", (void *)hook_read },
		{ "__read_chk", (void *)hook_read },
		{ "readdir", (void *)hook_readdir },
		{ "readdir64", (void *)hook_readdir },
		{ "fstat", (void *)hook_fstat },
		{ "fstat64", (void *)hook_fstat },
		{ "__fxstat", (void *)hook_fxstat },
		{ "__fxstat64", (void *)hook_fxstat },
		{ "pthread_cond_wait", (void *)waiter_await_acks },
	};
	enum { ONLY_OF_LIBMLX5 = 2, OF_LIBMLX5 = 5 };
	static uint64_t loads_seen;
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	uint64_t loads = symbols_count_loads();

	scoped_mutex(&mutex);
	if (loads == loads_seen)
		return;
	loads_seen = loads;
	symbols_patch("mlx5dv_query_device", patches, OF_LIBMLX5);
	symbols_patch("ibv_get_sysfs_path", patches + ONLY_OF_LIBMLX5,
		      ARRAY_SIZE(patches) - ONLY_OF_LIBMLX5);
}

/* ---- Those of any code ---- */

/* libibverbs waits five seconds for a node that does not open, so an error comes with the first
 * ioctl. */
static int open_node(uint32_t number, UNUSED int flags)
{
	patch_libraries();
	uverbs_lock();

	struct ibv_context *context = open_context(number);
	int error = errno,
	    fd = context ? duplicate(context->cmd_fd) : os_open(AT_FDCWD, "/dev/null", O_RDWR);

	errno = error;

	int ret = fd < 0 ? fd : add_file(fd, number, context);

	if (fd < 0 && context)
		ibv_close_device(context);
	uverbs_unlock();
	if (!ret)
		return fd;
	os_close(&fd);
	return as_status(ret);
}

static bool map(long number, const long *arguments, long *result)
{
	*result = 0;
	if (number == SYS_munmap)
		return arguments[0] && (uint64_t)arguments[0] == uar_page;
	if (arguments[3] & MAP_ANONYMOUS || !file_of((int)arguments[4]))
		return false;
	uverbs_lock();

	long address = mappings_map(file_of((int)arguments[4]), arguments);

	uverbs_unlock();
	*result = address < 0 ? as_status((int)address) : address;
	return true;
}

static void note_close(int fd)
{
	if (!uobject_of_fd(fd))
		return;
	uverbs_lock();
	if (uobject_of_fd(fd))
		uobject_note_close(uobject_of_fd(fd));
	uverbs_unlock();
}

const struct kernel_device uverbs_node = { open_node, map, note_close, patch_libraries };
