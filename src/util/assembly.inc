/* What every file of assembly begins with. */
#ifdef __x86_64__
#include <cet.h>
#else
#define _CET_ENDBR
#endif

	.section .note.GNU-stack, "", %progbits
	.text

.macro exported_function name
	.globl \name
	.type \name, %function
	.p2align 5
\name:
	.cfi_startproc
	_CET_ENDBR
.endm

.macro function name
	.hidden \name
exported_function \name
.endm

.macro end_function name
	.cfi_endproc
	.size \name, . - \name
.endm
