/* See dlsym.h. */
#include "util/assembly.inc"

.macro entry name
exported_function \name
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
end_function \name
.endm

entry dlopen
entry dlsym
entry dlvsym
