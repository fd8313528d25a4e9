#include "manager/domains.h"

#include "util/os.h"

#include <sys/stat.h>

struct hold {
	struct list node;
	uint32_t member_id, device, id;
	int fd; /* keeps the inode's number from going to another file */
	dev_t file_system;
	ino_t inode;
};

static const struct hold *find(struct domains *domains, uint32_t device, const struct stat *file)
{
	list_for_each(struct hold, hold, &domains->holds, node)
		if (hold->device == device && hold->file_system == file->st_dev &&
		    hold->inode == file->st_ino)
			return hold;
	return NULL;
}

int domains_open(struct domains *domains, uint32_t member_id, uint32_t device, int *fd, int flags,
		 uint32_t *id)
{
	struct stat file;

	if (*fd >= 0 && fstat(*fd, &file))
		return -errno;

	const struct hold *other = *fd < 0 ? NULL : find(domains, device, &file);

	if (other ? flags & O_EXCL : !(flags & O_CREAT))
		return other ? -EEXIST : -ENOENT;
	*id = other ? other->id : ++domains->last_id;
	if (*fd < 0)
		return 0;

	struct hold *hold = malloc(sizeof(*hold));

	if (!hold)
		return -ENOMEM;
	*hold = (struct hold){ .member_id = member_id, device, *id, *fd, file.st_dev, file.st_ino };
	list_append(&domains->holds, &hold->node);
	*fd = -1;
	return 0;
}

void domains_close(struct domains *domains, uint32_t member_id, uint32_t id)
{
	list_for_each(struct hold, hold, &domains->holds, node) {
		if (hold->member_id != member_id || (id && hold->id != id))
			continue;
		list_remove(&hold->node);
		os_close(&hold->fd);
		free(hold);
		if (id)
			return;
	}
}
