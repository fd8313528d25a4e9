/* See stack_call.h. */
#include <cet.h>
#include <sys/syscall.h>

.macro function name
	.text
	.globl \name
	.hidden \name
	.type \name, @function
\name:
	.cfi_startproc
	_CET_ENDBR
.endm

function stack_call
	push %rbp
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbp, 0
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	mov %rdx, %rsp
	xchg %rdi, %rsi
	call *%rsi
	leave
	.cfi_def_cfa %rsp, 8
	ret
	.cfi_endproc
	.size stack_call, . - stack_call

/* Without the flags that ask for them, clone ignores its last three arguments. */
function stack_call_in_clone
	mov %rdi, %r9
	mov %rsi, %r8
	mov %rcx, %rdi
	mov %rdx, %rsi
	mov $SYS_clone, %eax
	syscall
	test %rax, %rax
	jz 1f
	ret
1:	.cfi_undefined %rip
	mov %r8, %rdi
	call *%r9
	mov %rax, %rdi
	mov $SYS_exit, %eax
	syscall
	.cfi_endproc
	.size stack_call_in_clone, . - stack_call_in_clone

	.section .note.GNU-stack, "", @progbits
