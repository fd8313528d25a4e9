/* See stack_call.h. */
#include "util/assembly.inc"

#include <sys/syscall.h>

function stack_call
	stp x29, x30, [sp, -16]!
	mov x29, sp
	.cfi_def_cfa x29, 16
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov sp, x2
	mov x9, x0
	mov x0, x1
	blr x9
	mov sp, x29
	ldp x29, x30, [sp], 16
	.cfi_def_cfa sp, 0
	.cfi_restore x29
	.cfi_restore x30
	ret
end_function stack_call

/* Without the flags that ask for them, clone ignores its last three arguments. */
function stack_call_in_clone
	mov x9, x0
	mov x10, x1
	mov x0, x3
	mov x1, x2
	mov x8, SYS_clone
	svc 0
	cbz x0, 1f
	ret
1:	.cfi_undefined x30
	mov x0, x10
	blr x9
	mov x8, SYS_exit
	svc 0
end_function stack_call_in_clone
