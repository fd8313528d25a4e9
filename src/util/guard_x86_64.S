/* The critical sections of guard.h for x86-64. The guard is in %r8; %rax and %r11 are scratch. */
#include "util/assembly.inc"

#define WORD 0
#define EXPECTED 8
#define DESCRIPTOR_SLOT 16

/* Below this, a vector loop beats the start-up cost of a string move. */
#define STRING_MOVE_MIN 1024

/* An interrupted section starts again here, with its registers as they were. */
.macro begin name
	.pushsection .data.rel.ro, "aw"
	.balign 32
.L\name\()_descriptor:
	.long 0, 0
	.quad .L\name\()_start, .L\name\()_end - .L\name\()_start, .L\name\()_abort
	.popsection
	.pushsection .text.unlikely, "ax"
	.byte 0x0f, 0xb9, 0x3d
	.long 0x53053053
.L\name\()_abort:
	jmp .L\name\()_retry
	.popsection
.L\name\()_retry:
	mov DESCRIPTOR_SLOT(%r8), %r11
	lea .L\name\()_descriptor(%rip), %rax
	mov %rax, (%r11)
.L\name\()_start:
	mov WORD(%r8), %r11
	mov (%r11), %rax
	cmp EXPECTED(%r8), %rax
	jne .Lcancelled
.endm

.macro commit name
.L\name\()_end:
	mov $1, %eax
	ret
.endm

.macro guarded_store name, register
function \name
	mov %rdi, %r8
	begin \name
	mov \register, (%rsi)
	commit \name
end_function \name
.endm

.Lcancelled:
	xor %eax, %eax
	ret

guarded_store guard_store8, %dl
guarded_store guard_store32, %edx
guarded_store guard_store64, %rdx

function guard_cas64
	mov %rdi, %r8
	begin cas
	mov (%rdx), %rax
	lock cmpxchg %rcx, (%rsi)
.Lcas_end:
	mov %rax, (%rdx)
	mov $1, %eax
	mov $2, %ecx
	cmovne %ecx, %eax
	ret
end_function guard_cas64

/* %rsi: to, %rdx: from, %rcx: length. A loop's only state is its offset, %r9. */
function guard_copy
	mov %rdi, %r8
	xor %r9d, %r9d
	cmp $STRING_MOVE_MIN, %rcx
	jae .Lstring
	cmp $16, %rcx
	jae .Lvectors

	begin bytes
	jmp 2f
1:	movzbl (%rdx, %r9), %eax
	mov %al, (%rsi, %r9)
	inc %r9
2:	cmp %rcx, %r9
	jb 1b
	commit bytes

.Lvectors:
	sub $16, %rcx
	begin vectors
	jmp 2f
1:	movdqu (%rdx, %r9), %xmm0
	movdqu %xmm0, (%rsi, %r9)
	add $16, %r9
2:	cmp %rcx, %r9
	jb 1b
	movdqu (%rdx, %rcx), %xmm0
	movdqu %xmm0, (%rsi, %rcx)
	commit vectors

.Lstring:
	mov %rsi, %rdi
	mov %rdx, %rsi
	begin string
	rep movsb
	commit string
end_function guard_copy
