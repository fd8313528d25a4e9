/*
 * Loads plugin.c, after doing what a daemon or an interpreter does.
 *
 *   host_program PLUGIN [deep] [closefrom] [setuid]
 */
#include <dlfcn.h>
#include <err.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOBODY 65534

int main(int argc, char **argv)
{
	int flags = RTLD_LAZY | RTLD_LOCAL;

	for (int i = 2; i < argc; i++) {
		if (!strcmp(argv[i], "deep"))
			flags |= RTLD_DEEPBIND;
		else if (!strcmp(argv[i], "closefrom"))
			closefrom(STDERR_FILENO + 1);
		else if (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY))
			err(EXIT_FAILURE, "setuid");
	}

	/* The plug-in does its work as it is loaded. */
	if (argc < 2 || !dlopen(argv[1], flags))
		errx(EXIT_FAILURE, "%s", dlerror());
	return 0;
}
