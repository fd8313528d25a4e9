#include "util/procfs.h"

#include "util/syscall.h"

#include <dirent.h>
#include <fcntl.h>

int procfs_open(struct procfs_file *file, int directory, const char *path)
{
	file->fd = (int)sys_call(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC);
	file->step = sizeof(file->text);
	file->used = file->filled = 0;
	return file->fd < 0 ? file->fd : 0;
}

void procfs_close(struct procfs_file *file)
{
	if (file->fd >= 0)
		sys_call(SYS_close, file->fd);
	file->fd = -1;
}

const char *procfs_line(struct procfs_file *file)
{
	for (size_t at = file->used;; at++) {
		if (at == file->filled) {
			at = min_u64(at - file->used, sizeof(file->text) / 2);
			for (size_t i = 0; i < at; i++)
				file->text[i] = file->text[file->used + i];

			long got = sys_call(SYS_read, file->fd, file->text + at,
					    min_u64(sizeof(file->text) - at, file->step));

			file->used = 0;
			file->filled = got > 0 ? at + (size_t)got : 0;
			if (got <= 0)
				return NULL;
		}
		/*
		 * NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): read fills it
		 */
		if (file->text[at] == '\n') {
			const char *line = file->text + file->used;

			file->text[at] = '\0';
			file->used = at + 1;
			return line;
		}
	}
}

const char *procfs_find(struct procfs_file *file, const char *label)
{
	const char *line, *rest = NULL;

	while (!rest && (line = procfs_line(file)))
		rest = procfs_after(line, label);
	return rest;
}

const char *procfs_after(const char *text, const char *prefix)
{
	while (*prefix && *text == *prefix)
		text++, prefix++;
	return *prefix ? NULL : text;
}

static unsigned digit_value(char c)
{
	return c >= '0' && c <= '9'   ? (unsigned)(c - '0')
	       : c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10)
				      : UINT32_MAX;
}

bool procfs_number(const char **text, unsigned base, uint64_t *value)
{
	const char *at = *text;

	while (at && (*at == ' ' || *at == '\t'))
		at++;
	if (!at || digit_value(*at) >= base)
		return false;
	for (*value = 0; digit_value(*at) < base; at++)
		*value = *value * base + digit_value(*at);
	*text = at;
	return true;
}

void procfs_list_start(struct procfs_list *list, int fd)
{
	list->fd = fd;
	list->used = list->filled = 0;
	sys_call(SYS_lseek, fd, 0, SEEK_SET);
}

int procfs_list_next(struct procfs_list *list)
{
	for (;;) {
		if (list->used == list->filled) {
			list->used = 0;
			list->filled = sys_call(SYS_getdents64, list->fd, list->entries,
						sizeof(list->entries));
		}
		if (list->filled <= 0)
			return -1;

		const struct dirent64 *entry = (const void *)(list->entries + list->used);
		const char *name = list->name = entry->d_name;
		uint64_t number;

		list->used += entry->d_reclen;
		if (procfs_number(&name, 10, &number))
			return (int)number;
	}
}
