/*
 * Where a patched doorbell store arrives, by its trampoline; see store.c. %rax has the address. Above
 * the return address are the program's %rax, the value, where the program goes on, and its red zone.
 * The program may have anything in any other register.
 */
#include "util/assembly.inc"

#define UAR_SEND 0x800
#define DOORBELL_IS_AWAITED 1

/* Parts of the processor's state, as xgetbv names them. */
#define STATE_MASKS 0x20
#define STATE_HIGH_VECTORS 0x80
/* x87, SSE, those two, the protection keys and the tiles. Our code leaves the rest of these alone. */
#define STATE_KNOWN 0x602a3
#define STATE_TILES 0x60000
#define XSAVE_HEADER 512

.macro saved register
	push \register
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset \register, 0
.endm

.macro restored register
	pop \register
	.cfi_adjust_cfa_offset -8
	.cfi_restore \register
.endm

function store_enter
	/* To a debugger, the program has called this itself. */
	.cfi_def_cfa_offset 160
	.cfi_offset %rip, -136
	saved %rcx
	mov %rax, %rcx
	lahf
	seto %al
	push %rax
	.cfi_adjust_cfa_offset 8

	mov %rcx, %rax
	sub uar_page(%rip), %rax
	cmp $UAR_SEND, %rax
	jne .Lring
	mov uar_held_doorbell@gottpoff(%rip), %rax
	cmpq $DOORBELL_IS_AWAITED, %fs:(%rax)
	jne .Lring
	mov 32(%rsp), %rcx
	mov %rcx, %fs:(%rax)
.Lleave:
	.cfi_remember_state
	pop %rax
	.cfi_adjust_cfa_offset -8
	add $0x7f, %al
	sahf
	restored %rcx
	ret

.Lring:
	.cfi_restore_state
	saved %rbp
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	.irp register, rdx, rsi, rdi, r8, r9, r10, r11, rbx
	push %\register
	.endr
	.cfi_offset %rbx, -248
	mov %rcx, %rdi
	mov 40(%rbp), %rsi

	/* xsave takes longer than the doorbell, so the usual registers are saved one by one. */
	cmpb $0, store_sees_state_in_use(%rip)
	je .Lsave_all
	mov $1, %ecx
	xgetbv
	test $~STATE_KNOWN, %eax
	jnz .Lsave_all
	mov %eax, %ebx
	sub $(16 * 16 + 16 * 64 + 8 * 8), %rsp
	and $-64, %rsp
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps %xmm\n, \n * 16(%rsp)
	.endr
	test $STATE_HIGH_VECTORS, %bl
	jz 1f
	.irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	vmovaps %zmm\n, (\n - 12) * 64(%rsp)
	.endr
1:	test $STATE_MASKS, %bl
	jz 2f
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	kmovq %k\n, 1280 + \n * 8(%rsp)
	.endr
2:	call uar_store

	/* What was not in use was zeros, which the program may count on. */
	mov $1, %ecx
	xgetbv
	test $STATE_HIGH_VECTORS, %bl
	jz 3f
	.irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	vmovaps (\n - 12) * 64(%rsp), %zmm\n
	.endr
	jmp 4f
3:	test $STATE_HIGH_VECTORS, %al
	jz 4f
	.irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
	vpxord %zmm\n, %zmm\n, %zmm\n
	.endr
4:	test $STATE_MASKS, %bl
	jz 5f
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	kmovq 1280 + \n * 8(%rsp), %k\n
	.endr
	jmp 6f
5:	test $STATE_MASKS, %al
	jz 6f
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	kxorq %k\n, %k\n, %k\n
	.endr
6:	test $~STATE_KNOWN, %eax
	jz 7f
	vzeroupper
7:	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps \n * 16(%rsp), %xmm\n
	.endr

.Lrestore:
	.cfi_remember_state
	lea -64(%rbp), %rsp
	.irp register, rbx, r11, r10, r9, r8, rdi, rsi, rdx
	pop %\register
	.endr
	.cfi_restore %rbx
	.cfi_def_cfa_register %rsp
	restored %rbp
	jmp .Lleave

.Lsave_all:
	.cfi_restore_state
	mov store_state_bytes(%rip), %eax
	sub %rax, %rsp
	and $-64, %rsp
	xor %eax, %eax
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	mov %rax, XSAVE_HEADER + \n * 8(%rsp)
	.endr
	mov $~STATE_TILES, %eax
	mov $-1, %edx
	xsave (%rsp)
	call uar_store
	mov $~STATE_TILES, %eax
	mov $-1, %edx
	xrstor (%rsp)
	jmp .Lrestore
end_function store_enter
