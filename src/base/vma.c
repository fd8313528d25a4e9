#include "base/vma.h"

#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The kernel's PROCMAP_QUERY interface, which older headers lack. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, permissions, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_QUERY_PROTECTION 0x07 /* the same bits as PROT_* */
#define MAP_QUERY_SHARED 0x08
#define MAP_QUERY_OR_NEXT 0x10

int vma_open(struct vma_reader *reader, bool scan)
{
	reader->fd = os_open(AT_FDCWD, "/proc/thread-self/maps", O_RDONLY);
	reader->by_query = !scan;
	reader->used = reader->filled = 0;
	return reader->fd < 0 ? reader->fd : 0;
}

void vma_close(struct vma_reader *reader)
{
	os_close(&reader->fd);
}

static int query(int fd, uint64_t address, struct vma *vma)
{
	struct map_query answer = { .size = sizeof(answer),
				    .flags = MAP_QUERY_OR_NEXT,
				    .address = address,
				    .name_size = sizeof(vma->name),
				    .name = (uintptr_t)vma->name };

	memset(vma->name, 0, sizeof(vma->name));
	if (syscall(SYS_ioctl, fd, MAP_QUERY, &answer))
		return -errno;
	vma->start = answer.start;
	vma->end = answer.end;
	vma->offset = answer.offset;
	vma->device = makedev(answer.major, answer.minor);
	vma->inode = answer.inode;
	vma->protection = (int)(answer.permissions & MAP_QUERY_PROTECTION);
	vma->shared = answer.permissions & MAP_QUERY_SHARED;
	return 0;
}

/* Reads a number and steps over the separator after it. */
static bool parse_field(const char **text, int base, char separator, uint64_t *value)
{
	char *end;

	*value = strtoull(*text, &end, base);
	if (end == *text || *end != separator)
		return false;
	*text = end + 1;
	return true;
}

bool vma_parse(const char *line, struct vma *vma)
{
	uint64_t major, minor;

	if (!parse_field(&line, 16, '-', &vma->start) || !parse_field(&line, 16, ' ', &vma->end) ||
	    strnlen(line, 5) < 5)
		return false;
	vma->protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
			  (line[2] == 'x' ? PROT_EXEC : 0);
	vma->shared = line[3] == 's';
	line += 5;
	if (!parse_field(&line, 16, ' ', &vma->offset) || !parse_field(&line, 16, ':', &major) ||
	    !parse_field(&line, 16, ' ', &minor) || !parse_field(&line, 10, ' ', &vma->inode))
		return false;
	vma->device = makedev((unsigned)major, (unsigned)minor);
	line += strspn(line, " ");

	size_t length = strnlen(line, sizeof(vma->name) - 1);

	memcpy(vma->name, line, length);
	vma->name[length] = '\0';
	return vma->start < vma->end;
}

static const char *read_line(struct vma_reader *reader)
{
	for (;;) {
		char *line = reader->text + reader->used;
		size_t left = reader->filled - reader->used;
		char *end = memchr(line, '\n', left);

		if (end) {
			*end = '\0';
			reader->used += (size_t)(end - line) + 1;
			return line;
		}
		/* Of a line longer than the buffer, the start is all that matters. */
		left = min_u64(left, sizeof(reader->text) / 2);
		memmove(reader->text, line, left);

		long got = syscall(SYS_read, reader->fd, reader->text + left,
				   sizeof(reader->text) - left);

		reader->used = 0;
		reader->filled = left + (got > 0 ? (size_t)got : 0);
		if (got <= 0)
			return NULL;
	}
}

bool vma_next(struct vma_reader *reader, uint64_t address, struct vma *vma)
{
	if (reader->by_query) {
		int ret = query(reader->fd, address, vma);

		if (ret == 0 || ret == -ENOENT)
			return ret == 0;
		reader->by_query = false;
	}
	for (const char *line; (line = read_line(reader));)
		if (vma_parse(line, vma) && vma->end > address)
			return true;
	return false;
}
