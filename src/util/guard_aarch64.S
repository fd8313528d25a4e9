/* The critical sections of guard.h for AArch64. The guard is in x0; x9 to x11 are scratch. */
#include "util/assembly.inc"

#define WORD 0
#define DESCRIPTOR_SLOT 16

/* An interrupted section starts again here, with its registers as they were. */
.macro begin name
	.pushsection .data.rel.ro, "aw"
	.balign 32
.L\name\()_descriptor:
	.long 0, 0
	.quad .L\name\()_start, .L\name\()_end - .L\name\()_start, .L\name\()_retry
	.popsection
	b .L\name\()_retry
	.inst 0xd428bc00
.L\name\()_retry:
	ldr x9, [x0, DESCRIPTOR_SLOT]
	adrp x10, .L\name\()_descriptor
	add x10, x10, :lo12:.L\name\()_descriptor
	str x10, [x9]
.L\name\()_start:
	ldp x9, x10, [x0, WORD]
	ldr x9, [x9]
	cmp x9, x10
	b.ne .Lcancelled
.endm

.macro commit name
.L\name\()_end:
	mov w0, 1
	ret
.endm

.macro guarded_store name, instruction, register
function \name
	begin \name
	\instruction \register, [x1]
	commit \name
end_function \name
.endm

.Lcancelled:
	mov w0, 0
	ret

guarded_store guard_store8, stlrb, w2
guarded_store guard_store32, stlr, w2
guarded_store guard_store64, stlr, x2

function guard_cas64
	ldr x4, [x2]
	begin cas
	ldaxr x11, [x1]
	cmp x11, x4
	b.ne 1f
	stlxr w11, x3, [x1]
.Lcas_end:
	cbnz w11, .Lcas_retry
	dmb ish
	mov w0, 1
	ret
1:	clrex
	str x11, [x2]
	mov w0, 2
	ret
end_function guard_cas64

/* x1: to, x2: from, x3: length. The loops' only state is their offset, x4. */
function guard_copy
	mov x4, 0
	and x5, x3, ~31
	begin copy
	b 2f
1:	add x9, x2, x4
	add x10, x1, x4
	ldp q0, q1, [x9]
	stp q0, q1, [x10]
	add x4, x4, 32
2:	cmp x4, x5
	b.lo 1b
	b 4f
3:	ldrb w9, [x2, x4]
	strb w9, [x1, x4]
	add x4, x4, 1
4:	cmp x4, x3
	b.lo 3b
	commit copy
end_function guard_copy
