/*
 * System calls that pass through no hook: not the library's own, nor a sanitizer's or UCX's. They
 * leave errno alone, and give a negative errno instead.
 */
#pragma once

#include "util/util.h"

#include <sys/syscall.h>

static ALWAYS_INLINE long sys_call6(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
			 x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f,
			 x8 __asm__("x8") = number;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
			 : "memory");
	return x0;
#endif
}

#define SYS_CALL_WITH(number, a, b, c, d, e, f, ...) \
	sys_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* Takes a SYS_ number, and up to six arguments of any type. */
#define sys_call(...) SYS_CALL_WITH(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
