#include "tools/vfio/listener.h"

#include "tools/cli/report.h"
#include "util/os.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static bool is_abandoned(const struct sockaddr_un *address)
{
	SCOPED(os_close) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat status;

	return !lstat(address->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	       connect(fd, (const struct sockaddr *)address, sizeof(*address)) &&
	       errno == ECONNREFUSED;
}

int listener_open(const char *path)
{
	struct sockaddr_un address = { AF_UNIX };

	if (!*path || strlen(path) >= sizeof(address.sun_path))
		return fail(-1, "the path of a socket must have 1 to %zu bytes",
			    sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	if (is_abandoned(&address))
		unlink(path);

	/* Whoever connects is on the fabric. */
	mode_t mask = umask(077);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int ret =
		bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 1) ? errno : 0;

	umask(mask);
	if (!ret)
		return fd;
	os_close(&fd);
	return ret == EADDRINUSE ? fail(-1, "%s is in use, or is no socket", path)
				 : fail(-1, "cannot listen on %s: %s", path, strerror(ret));
}

void listener_print_arguments(const char *path)
{
	char *absolute = realpath(path, NULL);
	json_t *device = json_pack("{ss ss s{ss ss}}", "driver", "vfio-user-pci", "bus", "softhca",
				   "socket", "type", "unix", "path", absolute ?: path);
	char *text = json_dumps(device, JSON_COMPACT);

	fputs("-m 1G -object memory-backend-memfd,id=ram,size=1G,share=on -machine "
	      "q35,memory-backend=ram -device pcie-root-port,id=softhca,chassis=1 -device ",
	      stdout);
	print_for_shell(text ?: "vfio-user-pci");
	putchar('\n');
	fflush(stdout);
	free(text);
	json_decref(device);
	free(absolute);
}
