/* See dlsym.h. */

.macro entry name
	.text
	.globl \name
	.type \name, %function
	.p2align 2
\name:
	.cfi_startproc
	stp x0, x1, [sp, -32]!
	.cfi_adjust_cfa_offset 32
	stp x2, x30, [sp, 16]
	.cfi_rel_offset x30, 24
	bl \name\()_choose
	mov x16, x0
	ldp x2, x30, [sp, 16]
	.cfi_restore x30
	ldp x0, x1, [sp], 32
	.cfi_adjust_cfa_offset -32
	br x16
	.cfi_endproc
	.size \name, . - \name
.endm

entry dlopen
entry dlsym
entry dlvsym

	.section .note.GNU-stack, "", %progbits
