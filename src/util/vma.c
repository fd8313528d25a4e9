#include "util/vma.h"

#include "util/syscall.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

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

static _Atomic bool lacks_query;

bool vma_must_read_list(void)
{
	return lacks_query;
}

int vma_open(struct vma_reader *reader, enum vma_search search)
{
	reader->by_query = search != VMA_MOST && !lacks_query;
	reader->only_shared = search == VMA_SHARED;
	reader->at = 0;
	return procfs_open(&reader->file, AT_FDCWD, "/proc/thread-self/maps");
}

void vma_close(struct vma_reader *reader)
{
	procfs_close(&reader->file);
}

static int query(const struct vma_reader *reader, struct vma *vma)
{
	struct map_query answer = { .size = sizeof(answer),
				    .flags = MAP_QUERY_OR_NEXT |
					     (reader->only_shared ? MAP_QUERY_SHARED : 0),
				    .address = reader->at,
				    .name_size = sizeof(vma->name),
				    .name = (uintptr_t)vma->name };

	/* valgrind does not know that the kernel fills it in. */
	for (size_t i = 0; i < sizeof(vma->name); i++)
		vma->name[i] = '\0';

	int ret = (int)sys_call(SYS_ioctl, reader->file.fd, MAP_QUERY, &answer);

	vma->start = answer.start;
	vma->end = answer.end;
	vma->offset = answer.offset;
	vma->device = makedev(answer.major, answer.minor);
	vma->inode = answer.inode;
	vma->protection = (int)(answer.permissions & MAP_QUERY_PROTECTION);
	vma->shared = answer.permissions & MAP_QUERY_SHARED;
	return ret;
}

/* Reads a number and steps over the separator after it. */
static bool parse_field(const char **text, unsigned base, char separator, uint64_t *value)
{
	return procfs_number(text, base, value) && *(*text)++ == separator;
}

bool vma_parse(const char *line, struct vma *vma)
{
	uint64_t major, minor;
	size_t length = 0;

	if (!parse_field(&line, 16, '-', &vma->start) || !parse_field(&line, 16, ' ', &vma->end) ||
	    !line[0] || !line[1] || !line[2] || !line[3])
		return false;
	vma->protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
			  (line[2] == 'x' ? PROT_EXEC : 0);
	vma->shared = line[3] == 's';
	line += 4;
	if (!parse_field(&line, 16, ' ', &vma->offset) || !parse_field(&line, 16, ':', &major) ||
	    !parse_field(&line, 16, ' ', &minor) || !parse_field(&line, 10, ' ', &vma->inode))
		return false;
	vma->device = makedev((unsigned)major, (unsigned)minor);
	while (*line == ' ')
		line++;
	for (; line[length] && length < sizeof(vma->name) - 1; length++)
		vma->name[length] = line[length];
	vma->name[length] = '\0';
	return vma->start < vma->end;
}

static bool find_next(struct vma_reader *reader, struct vma *vma)
{
	if (reader->by_query) {
		int ret = query(reader, vma);

		if (ret == 0 || ret == -ENOENT)
			return ret == 0;
		reader->by_query = false;
		if (ret == -ENOTTY)
			lacks_query = true;
	}
	for (const char *line; (line = procfs_line(&reader->file));)
		if (vma_parse(line, vma) && vma->end > reader->at &&
		    (vma->shared || !reader->only_shared))
			return true;
	return false;
}

bool vma_next(struct vma_reader *reader, struct range range, struct vma *vma)
{
	reader->at = max_u64(reader->at, range.start);
	if (reader->at >= range.end || !find_next(reader, vma) || vma->start >= range.end)
		return false;
	reader->at = vma->end;
	return true;
}

int vma_find(struct range range, struct vma *vma)
{
	struct vma_reader reader;
	int ret = vma_open(&reader, VMA_FEW);

	if (!ret && !vma_next(&reader, range, vma))
		ret = -ENOENT;
	vma_close(&reader);
	return ret;
}
