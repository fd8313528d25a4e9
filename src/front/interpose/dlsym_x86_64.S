/* See dlsym.h. */
#include <cet.h>

.macro entry name
	.text
	.globl \name
	.type \name, @function
\name:
	.cfi_startproc
	_CET_ENDBR
	push %rdi
	push %rsi
	push %rdx
	.cfi_adjust_cfa_offset 24
	call \name\()_choose
	pop %rdx
	pop %rsi
	pop %rdi
	.cfi_adjust_cfa_offset -24
	jmp *%rax
	.cfi_endproc
	.size \name, . - \name
.endm

entry dlopen
entry dlsym
entry dlvsym

	.section .note.GNU-stack, "", @progbits
