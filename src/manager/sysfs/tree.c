#include "manager/sysfs/sysfs_private.h"

#include "ipc/control.h"
#include "util/os.h"

#include <stdarg.h>
#include <sys/stat.h>

static void note(struct builder *builder, bool failed)
{
	if (failed && !builder->error)
		builder->error = -errno;
}

void tree_enter(struct builder *builder, const char *format, ...)
{
	char *path = builder->directory;
	size_t start = (size_t)snprintf(path, PATH_BYTES, "%s/", models[builder->model].tree);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + start, PATH_BYTES - start, format, arguments);
	va_end(arguments);
	if (!mkdirat(builder->root, path, 0755) || errno == EEXIST)
		return;
	for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdirat(builder->root, path, 0755);
		*slash = '/';
	}
	note(builder, mkdirat(builder->root, path, 0755));
}

struct sysfs_path tree_path(const struct builder *builder, const char *name)
{
	struct sysfs_path path;

	snprintf(path.text, sizeof(path.text), "%s/%s", builder->directory, name);
	return path;
}

/* Writes over a file, and only then cuts it, so that a reader never sees it empty. */
void tree_put_bytes(struct builder *builder, const char *name, const void *bytes, size_t length)
{
	int fd = openat(builder->root, tree_path(builder, name).text,
			O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	note(builder, fd < 0 || write(fd, bytes, length) < 0 || ftruncate(fd, (off_t)length));
	os_close(&fd);
}

void tree_put(struct builder *builder, const char *name, const char *format, ...)
{
	char text[PATH_BYTES];
	va_list arguments;

	va_start(arguments, format);

	size_t length = (size_t)vsnprintf(text, sizeof(text) - 1, format, arguments);

	va_end(arguments);
	length = min_u64(length, sizeof(text) - 2);
	if (length)
		text[length++] = '\n';
	tree_put_bytes(builder, name, text, length);
}

void tree_point(struct builder *builder, const char *name, const char *format, ...)
{
	char target[PATH_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(target, sizeof(target), format, arguments);
	va_end(arguments);
	note(builder, symlinkat(target, builder->root, tree_path(builder, name).text));
}
