/*
 * Where a thread makes the rest of a call, with its stack pointer at a struct frame. The kernel
 * restarts it at the syscall instruction, unless a signal handler runs first and it gives EINTR.
 */
#include "mem/restart_frame.h"
#include "util/assembly.inc"

	.globl restart_return
	.hidden restart_return
	.type restart_call, @function
restart_call:
	.cfi_startproc
	.cfi_signal_frame
	/* For cancellation and debuggers: the caller's stack pointer and address are in the frame. */
	.cfi_escape 0x0f, 3, 0x77, FRAME_RSP, 0x06
	.cfi_escape 0x10, 16, 2, 0x77, FRAME_RIP
	syscall
restart_return:
	mov FRAME_DONE(%rsp), %rcx
	jrcxz 2f
	/* As in the kernel, an error after some progress gives the count so far. */
	test %rax, %rax
	jns 1f
	xor %eax, %eax
1:	add %rcx, %rax
2:	mov FRAME_ARGUMENTS(%rsp), %rdi
	mov FRAME_ARGUMENTS + 8(%rsp), %rsi
	mov FRAME_ARGUMENTS + 16(%rsp), %rdx
	mov FRAME_ARGUMENTS + 24(%rsp), %r10
	mov FRAME_RIP(%rsp), %rcx
	mov FRAME_RSP(%rsp), %rsp
	.cfi_def_cfa %rsp, 0
	.cfi_register %rip, %rcx
	jmp *%rcx
end_function restart_call
