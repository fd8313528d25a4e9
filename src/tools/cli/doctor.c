/* `softhca doctor`: what this host allows, what that costs, and the fix. */
#include "tools/cli/commands.h"

#include "ipc/arena.h"
#include "manager/directory.h"
#include "proto/crc.h"
#include "tools/cli/attach.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "util/fence.h"
#include "util/guard.h"
#include "util/os.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define TREE_BYTES MIB

static bool has_library(void)
{
	char path[PATH_MAX];

	return program_find_own(models[MODEL_SOFTHCA].library, path);
}

static bool has_libibverbs(void)
{
	return dlopen("libibverbs.so.1", RTLD_LAZY);
}

static bool has_runtime_directory(void)
{
	struct statvfs system;

	return !access(directory_base(), W_OK | X_OK) && !statvfs(directory_base(), &system) &&
	       (!system.f_blocks || (uint64_t)system.f_bavail * system.f_bsize >= TREE_BYTES);
}

static bool has_arena(void)
{
	static struct arena arena;

	if (arena_create(&arena))
		return false;
	arena_close(&arena);
	return true;
}

static bool has_proc(void)
{
	return !access("/proc/thread-self/maps", R_OK);
}

static bool has_rseq(void)
{
	struct guard guard;

	return guard_init(&guard);
}

/* From a child to its parent, which is what Yama refuses unless it is told otherwise. */
static bool works_on_parent(bool (*works)(pid_t parent))
{
	pid_t parent = getpid();
	int status;

	prctl(PR_SET_PTRACER, parent, 0, 0, 0);

	pid_t child = fork();

	if (!child)
		_exit(!works(parent));
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static bool can_write_to(pid_t pid)
{
	static uint64_t word;
	struct iovec part = { &word, sizeof(word) };

	return process_vm_writev(pid, &part, 1, &part, 1, 0) == sizeof(word);
}

static bool has_process_vm(void)
{
	return works_on_parent(can_write_to);
}

static bool can_trace(pid_t pid)
{
	return !ptrace(PTRACE_SEIZE, pid, 0L, 0L);
}

static bool can_stop_threads(void)
{
	return CAN_STOP_THREADS && works_on_parent(can_trace);
}

static bool can_change_code(void)
{
	void *page = to_pointer(align_down((uintptr_t)can_change_code, os_page_size()));

	return !mprotect(page, 1, READ_WRITE | PROT_EXEC) &&
	       !mprotect(page, 1, PROT_READ | PROT_EXEC);
}

static bool has_proc_mem(void)
{
	static uint64_t word;
	SCOPED(os_close) int fd = os_open(AT_FDCWD, "/proc/self/mem", O_RDWR);
	return pwrite(fd, &word, sizeof(word), (off_t)(uintptr_t)&word) == sizeof(word);
}

static bool has_socket_buffers(void)
{
	char text[32];

	return os_read_text(AT_FDCWD, "/proc/sys/net/core/rmem_max", text, sizeof(text)) <= 0 ||
	       strtoull(text, NULL, 10) >= 2 * MIB;
}

/* In a child, which stays in them. */
static bool can_enter_namespaces(UNUSED pid_t parent)
{
	return !sandbox_try(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS);
}

static bool has_user_namespaces(void)
{
	return works_on_parent(can_enter_namespaces);
}

static bool has_no_real_adapter(void)
{
	return access("/sys/class/infiniband_verbs/uverbs0", F_OK) || getenv("SOFTHCA_DIR");
}

static const struct check {
	const char *name;
	bool (*passes)(void);
	bool essential;
	const char *cost, *fix;
} checks[] = {
	{ "libsofthca.so", has_library, true, "no program can be given an adapter",
	  "install softhca again, or keep bin/ and lib/ together" },
	{ "runtime directory", has_runtime_directory, true, "no fabric can start",
	  "free 1 MiB in /dev/shm, or set " RUNTIME_DIRECTORY_VARIABLE " to a writable directory" },
	{ "sparse memfd", has_arena, true, "no program can open an adapter",
	  "set 'ulimit -f unlimited', and allow memfd_create" },
	{ "libibverbs", has_libibverbs, false, "only programs that bring their own can run",
	  "install libibverbs1 and librdmacm1" },
	{ "/proc", has_proc, false,
	  "no page is mapped, and a stopped peer delays ibv_dereg_mr by 5 s", "mount /proc" },
	{ "restartable sequences", has_rseq, false,
	  "peers' pages are not mapped, so each RDMA operation is a system call",
	  "use Linux 4.18 or later, and allow the rseq system call" },
	{ "stopping threads", can_stop_threads, false,
	  "regions that are registered among threads are not mapped, so each operation on them is "
	  "a "
	  "system call, of about 1 µs",
	  CAN_STOP_THREADS
		  ? "set kernel.yama.ptrace_scope to 1 or 0, allow ptrace in seccomp, and attach "
		    "no debugger"
		  : "it needs x86-64; register before starting threads, or use a sealed memfd" },
	{ "following libc's own calls", can_change_code, false,
	  "no region is mapped, and a key outlives memory that free() gives back",
	  "let programs make their code writable (SELinux's execmod, systemd's "
	  "MemoryDenyWriteExecute)" },
	{ "membarrier", fence_register, false, "small messages go at about half the rate",
	  "allow the membarrier system call" },
	{ "process_vm_writev", has_process_vm, false,
	  "large messages to unmapped regions go at about half the speed",
	  "set kernel.yama.ptrace_scope to 1 or 0, and allow the call in seccomp" },
	{ "/proc/self/mem", has_proc_mem, false,
	  "programs in different PID namespaces talk by packets, not by shared memory",
	  "mount /proc read-write" },
	{ "ISA-L", crc_accelerate, false, "packets go at a fraction of the speed",
	  "install libisal2" },
	{ "UDP buffers", has_socket_buffers, false,
	  "RoCE between hosts is slower, and long UC messages are lost",
	  "set net.core.rmem_max to 2097152 or more" },
	{ "user namespaces", has_user_namespaces, false,
	  "there is no 'softhca cluster', and no --sysfs",
	  "run 'softhca cluster true', which names the setting" },
	{ "no real adapter", has_no_real_adapter, false, "programs under softhca do not see it",
	  "run them without softhca to use it" },
};

/* In a fabric of its own, with the default settings. */
static _Noreturn void become_trial(void)
{
	char name[32], path[PATH_MAX];
	struct attachment attachment;
	struct options options;

	for (enum option_id id = 0; id < OPTION_IDS; id++)
		if (options_variable(id))
			unsetenv(options_variable(id));
	snprintf(name, sizeof(name), "--fabric=doctor-%u", (uint32_t)os_random());
	if (options_parse(&options, ENV_OPTIONS, (char *[]){ "doctor", name, "--explain", NULL }) &&
	    options_read_limits(&options) && program_find_own(SOFTHCA_NIC_PROGRAM, path) &&
	    !attach(&attachment, &options, ATTACH_OR_START) &&
	    program_environment(&options, MODEL_SOFTHCA, attachment.directory,
				program_set_variable) &&
	    dup(attachment.socket) >= 0)
		execv(path, (char *[]){ path, "doctor", NULL });
	_exit(EXIT_FAILURE);
}

static bool check_transfer(void)
{
	int output = memfd_create("softhca-doctor", 0), status = 0;
	char text[1024] = "";

	fflush(stdout);

	pid_t child = fork();

	if (!child) {
		dup2(output, STDERR_FILENO);
		become_trial();
	}

	bool works = child > 0 && waitpid(child, &status, 0) == child && !status;

	printf("%-8s a send between two processes\n", works ? "ok" : "FAILED");
	if (!works && WIFSIGNALED(status))
		printf("         it has ended with SIG%s\n", sigabbrev_np(WTERMSIG(status)));
	if (!works && pread(output, text, sizeof(text) - 1, 0) > 0)
		printf("         %.*s\n", (int)strcspn(text, "\n"), text);
	os_close(&output);
	return works;
}

static bool check_program(const char *name)
{
	char path[PATH_MAX], safe[256];
	int ret = program_find(name, path);
	const char *obstacle = ret ? strerror(-ret) : program_obstacle(path);

	if (!obstacle && program_has_own_verbs(path))
		obstacle = "is linked with libibverbs.a";
	printable(safe, sizeof(safe), name, PATH_MAX);
	printf("%-8s %s\n", obstacle ? "FAILED" : "ok", safe);
	if (obstacle && ret)
		printf("         it cannot be run: %s\n", obstacle);
	else if (obstacle)
		printf("         it %s, so it will see no adapter\n", obstacle);
	return !obstacle;
}

int command_doctor(const struct options *options)
{
	bool usable = true;

	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		const struct check *check = &checks[i];
		bool passes = check->passes();

		printf("%-8s %s\n",
		       passes		  ? "ok"
		       : check->essential ? "FAILED"
					  : "limited",
		       check->name);
		if (!passes)
			printf("         cost: %s\n         fix: %s\n", check->cost, check->fix);
		usable &= passes || !check->essential;
	}
	if (has_libibverbs())
		usable &= check_transfer();
	for (char **name = options->arguments; *name; name++)
		usable &= check_program(*name);
	puts("\nStatic programs, raw system calls and children started with a cleared environment "
	     "see\n"
	     "no adapter. 'softhca doctor PROGRAM' checks a program's file.");
	return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}
