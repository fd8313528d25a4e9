#include "holdings.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ARENA_LINK "/memfd:softhca-arena"

static void count_descriptors(pid_t pid, struct holdings *holdings)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *directory = opendir(path);

	if (!directory)
		err(EXIT_FAILURE, "%s", path);
	for (struct dirent *entry; (entry = readdir(directory));) {
		char link[sizeof(ARENA_LINK)] = "";
		struct stat file;

		if (readlinkat(dirfd(directory), entry->d_name, link, sizeof(link) - 1) < 0)
			continue;
		holdings->descriptors++;
		if (!strcmp(link, ARENA_LINK) &&
		    !fstatat(dirfd(directory), entry->d_name, &file, 0))
			holdings->kib += file.st_blocks / 2;
	}
	closedir(directory);
}

static FILE *open_in_proc(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

	FILE *file = fopen(path, "r");

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	return file;
}

static long read_field(pid_t pid, const char *name, const char *field)
{
	FILE *file = open_in_proc(pid, name);
	char line[512];
	long value = 0;

	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, field, strlen(field)))
			value = strtol(line + strlen(field), NULL, 10);
	fclose(file);
	return value;
}

struct holdings holdings_of(pid_t pid)
{
	struct holdings holdings = { .kib = read_field(pid, "status", "RssAnon:"),
				     .resident_kib = read_field(pid, "smaps_rollup", "Pss:") +
						     read_field(pid, "status", "VmPTE:") };
	FILE *maps = open_in_proc(pid, "maps");
	char line[512];

	count_descriptors(pid, &holdings);
	while (fgets(line, sizeof(line), maps))
		holdings.shared_mappings += strstr(line, "-s ") != NULL;
	fclose(maps);
	return holdings;
}

long holdings_kib(pid_t pid)
{
	struct holdings holdings = { .kib = read_field(pid, "status", "RssAnon:") };

	count_descriptors(pid, &holdings);
	return holdings.kib;
}

long holdings_of_fabric(struct holdings *manager)
{
	FILE *status = popen(SOFTHCA_COMMAND " status --json", "r"); /* NOLINT(cert-env33-c) */
	long objects = 0, manager_pid = 0;
	char *field = NULL;
	size_t size;

	while (status && getdelim(&field, &size, ',', status) > 0) {
		const char *used = strstr(field, "\"used\":"),
			   *pid = strstr(field, "\"manager_pid\":");

		if (used)
			objects += strtol(strchr(used, ':') + 1, NULL, 10);
		if (pid)
			manager_pid = strtol(strchr(pid, ':') + 1, NULL, 10);
	}
	free(field);
	if (!status || pclose(status))
		errx(EXIT_FAILURE, "softhca status has failed");
	*manager = holdings_of((pid_t)manager_pid);
	return objects;
}
