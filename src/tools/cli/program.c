#include "tools/cli/program.h"

#include "abi/heap_blocks.h"
#include "ipc/control.h"
#include "ipc/debug_settings.h"
#include "manager/directory.h"
#include "tools/cli/report.h"
#include "util/os.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ASAN_OPTION "verify_asan_link_order=0"
#define VALGRIND_OPTION "--suppressions="
#define VALGRIND_FILE "valgrind.supp"

bool program_find_own(const char *name, char path[PATH_MAX])
{
	char own[PATH_MAX], guess[2 * PATH_MAX];

	if (!realpath("/proc/self/exe", own) && !realpath(to_pointer(getauxval(AT_EXECFN)), own))
		return false;
	*strrchr(own, '/') = '\0';
	snprintf(guess, sizeof(guess), "%s/" SOFTHCA_LIBRARY_FROM_BIN "/%s", own, name);
	if (realpath(guess, path))
		return true;
	/* The cluster's program is in that directory itself. */
	snprintf(guess, sizeof(guess), "%s/%s", own, name);
	return realpath(guess, path);
}

bool program_find_helper(const char *name, char path[PATH_MAX])
{
	return program_find_own(name, path) ||
	       fail(false,
		    "cannot find %s in " SOFTHCA_LIBRARY_FROM_BIN " from the command's directory",
		    name);
}

char **program_or_shell(char **arguments)
{
	static char *shell_only[2];
	char *shell = getenv("SHELL");

	shell_only[0] = shell && shell[0] ? shell : "/bin/sh";
	return arguments[0] ? arguments : shell_only;
}

int program_cannot_run(const char *name, int error)
{
	if (error == ENOENT && !strchr(name, '/'))
		return fail(EXIT_NOT_FOUND, "cannot run '%s': not found in PATH", name);
	return fail(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s': %s", name,
		    strerror(error));
}

static int check_runnable(const char *path)
{
	struct stat status;

	if (stat(path, &status) || access(path, X_OK))
		return -errno;
	return S_ISDIR(status.st_mode) ? -EISDIR : 0;
}

int program_find(const char *name, char path[PATH_MAX])
{
	const char *search = getenv("PATH");
	int ret = -ENOENT;

	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX ? check_runnable(path)
								       : -ENAMETOOLONG;
	for (const char *at = search ? search : "/bin:/usr/bin"; name[0]; at++) {
		int length = (int)strcspn(at, ":");

		if (snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? at : ".",
			     name) < PATH_MAX) {
			int found = check_runnable(path);

			if (!found)
				return 0;
			if (found == -EACCES && !access(path, F_OK))
				ret = found;
		}
		at += length;
		if (!*at)
			break;
	}
	return ret;
}

static const char *elf_obstacle(int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != ELFCLASS64)
		return "is a 32-bit program";
	for (uint64_t i = 0; i < header.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(header.e_phoff + i * sizeof(segment))) == sizeof(segment) &&
		    segment.p_type == PT_INTERP)
			return NULL;
	return "is statically linked";
}

const char *program_obstacle(const char *path)
{
	struct stat status;

	if (stat(path, &status))
		return NULL;
	if ((status.st_mode & S_ISUID && status.st_uid != getuid()) ||
	    (status.st_mode & S_ISGID && status.st_gid != getgid()) ||
	    (getuid() && getxattr(path, "security.capability", NULL, 0) > 0))
		return "gains privileges when it starts";

	SCOPED(os_close) int fd = os_open(AT_FDCWD, path, O_RDONLY);
	return fd < 0 ? NULL : elf_obstacle(fd);
}

bool program_has_own_verbs(const char *path)
{
	/* How each of its messages begins, in pieces lest this command be taken for one. */
	char mark[32];
	size_t length = (size_t)snprintf(mark, sizeof(mark), "%s: Warning: ", "libibverbs");
	int fd = os_open(AT_FDCWD, path, O_RDONLY);
	size_t bytes = fd < 0 ? 0 : (size_t)lseek(fd, 0, SEEK_END);
	char *content = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fd, 0);

	os_close(&fd);
	if (content == MAP_FAILED)
		return false;

	bool has_mark = !strncmp(content, ELFMAG, SELFMAG) && memmem(content, bytes, mark, length);

	munmap(content, bytes);
	return has_mark;
}

void program_set_variable(const char *name, const char *value)
{
	setenv(name, value, 1);
}

/* Adds an item to a list, unless it has it already. */
static bool set_with_item(const char *name, char separator, const char *item,
			  void (*set)(const char *, const char *))
{
	const char *old = getenv(name);
	char *joined;

	if (!old || !old[0] || strstr(old, item)) {
		set(name, old && old[0] ? old : item);
		return true;
	}
	if (asprintf(&joined, "%s%c%s", old, separator, item) < 0)
		return fail(false, "out of memory");
	set(name, joined);
	free(joined);
	return true;
}

static void set_debug_settings(const struct options *options,
			       void (*set)(const char *, const char *))
{
	char seed[24];

	snprintf(seed, sizeof(seed), "%" PRIu64, options->seed);
	if (options->given & OPTION_BIT(OPTION_EXPLAIN))
		set(EXPLAIN_VARIABLE, "1");
	if (options->given & OPTION_BIT(OPTION_MEMLOCK))
		set(MEMLOCK_VARIABLE, "1");
	if (options->given & OPTION_BIT(OPTION_CHECK))
		set(CHECK_VARIABLE, "1");
	if (options->given & (OPTION_BIT(OPTION_CHECK) | OPTION_BIT(OPTION_SEED)))
		set(SEED_VARIABLE, seed);
	if (options->skipped_checks)
		set(CHECK_SKIP_VARIABLE, options->skipped_checks);
	if (options->suppressed)
		set(SUPPRESSED_VARIABLE, options->suppressed);
}

/* The other model's library may be there from an outer `softhca run`. `heap` may be NULL. */
static bool set_preload(const char *library, const char *heap,
			void (*set)(const char *, const char *))
{
	char *old = strdup(getenv("LD_PRELOAD") ?: ""), *rest = old, *joined = NULL;
	size_t length = 0;
	FILE *list = old ? open_memstream(&joined, &length) : NULL;

	for (const char *item; list && (item = strsep(&rest, ": "));) {
		bool is_kept = *item && !(heap && strstr(item, HEAP_LIBRARY));

		for (enum model model = 0; model < MODELS; model++)
			is_kept &= !strstr(item, models[model].library);
		if (is_kept)
			fprintf(list, "%s:", item);
	}
	if (list && heap)
		fprintf(list, "%s:", heap);

	bool is_done = list && fputs(library, list) >= 0 && !fclose(list);

	if (is_done)
		set("LD_PRELOAD", joined);
	free(old);
	free(joined);
	return is_done || fail(false, "out of memory");
}

/* docs/guides/connectx.md gives the reason for each. */
static void set_mlx5_defaults(void (*set)(const char *, const char *))
{
	static const char *const defaults[][2] = {
		{ "UCX_IB_MMIO_MODE", "db" },
		{ "OMPI_MCA_pml", "^cm" },
		{ "OMPI_MCA_osc", "^pt2pt" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		if (!getenv(defaults[i][0]))
			set(defaults[i][0], defaults[i][1]);
}

/* LD_PRELOAD and VALGRIND_OPTS have no way to quote their separators. */
static bool find_unquoted(const char *name, char path[PATH_MAX])
{
	char found[PATH_MAX];

	if (!program_find_helper(name, found))
		return false;
	if (!strpbrk(found, " :"))
		return memcpy(path, found, sizeof(found));
	return (directory_link(found, path) && !strpbrk(path, " :")) ||
	       fail(false, "cannot preload %s, whose path has a space or a colon", found);
}

bool program_environment(const struct options *options, enum model model, const char *directory,
			 void (*set)(const char *name, const char *value))
{
	bool checks = options->given & OPTION_BIT(OPTION_CHECK);
	char library[PATH_MAX], heap[PATH_MAX], valgrind[PATH_MAX + 16] = VALGRIND_OPTION;

	if (!find_unquoted(models[model].library, library) ||
	    (checks && !find_unquoted(HEAP_LIBRARY, heap)))
		return false;
	/* An image may have been given no more than the command and the library. */
	if (program_find_own(VALGRIND_FILE, valgrind + strlen(VALGRIND_OPTION)) &&
	    !(find_unquoted(VALGRIND_FILE, valgrind + strlen(VALGRIND_OPTION)) &&
	      set_with_item("VALGRIND_OPTS", ' ', valgrind, set)))
		return false;
	set("SOFTHCA_FABRIC", options->settings.name);
	if (options->node)
		set("SOFTHCA_NODE", options->node);
	set(FABRIC_DIRECTORY_VARIABLE, directory);
	set_debug_settings(options, set);
	if (options->given & OPTION_BIT(OPTION_MODEL))
		set(options_variable(OPTION_MODEL),
		    options_value(&options->settings, OPTION_MODEL).text);
	if (options->has_own_adapter)
		return true;
	if (model == MODEL_MLX5)
		set_mlx5_defaults(set);
	/* The library's default for ASan is lost on a program that has defaults of its own. */
	return set_preload(library, checks ? heap : NULL, set) &&
	       set_with_item("ASAN_OPTIONS", ':', ASAN_OPTION, set);
}
