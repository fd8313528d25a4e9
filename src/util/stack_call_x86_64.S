/* See stack_call.h. */
#include "util/assembly.inc"

#include <sys/syscall.h>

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
end_function stack_call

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
end_function stack_call_in_clone
