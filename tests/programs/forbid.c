/* forbid CALL PROGRAM...: runs the program as on a host whose seccomp policy refuses that call. */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned call_number(const char *name)
{
	if (!strcmp(name, "rseq"))
		return SYS_rseq;
	if (!strcmp(name, "membarrier"))
		return SYS_membarrier;
	if (!strcmp(name, "process_vm_writev"))
		return SYS_process_vm_writev;
	if (!strcmp(name, "ptrace"))
		return SYS_ptrace;
	if (!strcmp(name, "unshare"))
		return SYS_unshare;
	if (!strcmp(name, "eventfd"))
		return SYS_eventfd2;
	errx(2,
	     "usage: forbid eventfd|rseq|membarrier|process_vm_writev|ptrace|unshare PROGRAM...");
}

int main(int argc, char **argv)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call_number(argc > 2 ? argv[1] : ""), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		err(EXIT_FAILURE, "seccomp");
	execvp(argv[2], argv + 2);
	err(EXIT_FAILURE, "%s", argv[2]);
}
