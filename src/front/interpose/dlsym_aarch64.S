/* See dlsym.h. */
#include "util/assembly.inc"

.macro entry name
exported_function \name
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
end_function \name
.endm

entry dlopen
entry dlsym
entry dlvsym
