/*
 * Small services of the operating system. None is a cancellation point, so each may be called
 * with a lock held in a thread that the program can cancel.
 */
#pragma once

#include "util/syscall.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_US 1000ULL
#define NS_PER_MS (1000 * NS_PER_US)
#define NS_PER_S (1000 * NS_PER_MS)
#define NEVER UINT64_MAX

#define READ_WRITE (PROT_READ | PROT_WRITE)

/*
 * Whether a tracer can hide a stop from a system call. AArch64 overwrites the call's first argument
 * with its result, and shows a tracer no copy.
 */
#if defined(__x86_64__)
#define CAN_STOP_THREADS true
#else
#define CAN_STOP_THREADS false
#endif

/* Older headers lack these. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

uint64_t os_now_ns(void);
uint64_t os_wall_ns(void); /* since the epoch */
void os_sleep_ns(uint64_t duration_ns);

/* Whether a descriptor has one of poll's `events`, or an error, within that time. */
bool os_becomes_ready(int fd, short events, uint64_t within_ns);

/* Sleeps until one of `fds` is ready, or until a time, which may be NEVER. */
void os_poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline_ns);

/*
 * From Linux 6.12 on, a thread that wakes then takes the CPU from one that spins, and does not wait
 * for the end of that one's time slice. Its share of the CPU stays the same.
 */
void os_ask_for_short_slices(void);

/* Whether the thread has a CAP_* in effect. */
bool os_has_capability(unsigned capability);

uint64_t os_random(void);

/* Names this process's namespace of a kind, such as "pid". Gives 0 without /proc. */
uint64_t os_namespace(const char *kind);

/* Opens close-on-exec. Returns the descriptor or a negative errno. */
int os_open(int directory, const char *path, int flags);

/* Closes `*fd` if it is open, and sets it to -1. */
void os_close(int *fd);

/* Those that ask a command to end. */
sigset_t os_ending_signals(void);

/* Adds one to an eventfd. */
void os_signal(int event_fd);

/* Reads a small file as a string. Returns its length or a negative errno. */
ssize_t os_read_text(int directory, const char *path, char *text, size_t size);

/* Whether `ulimit -f` lets a file be written that far. Going past it raises SIGXFSZ. */
bool os_may_write_up_to(uint64_t offset);

/* A memfd whose size nobody can change, so that no mapping of it faults. Or a negative errno. */
int os_create_shared(const char *name, uint64_t size);

/* The rest passes through no hook, and so may be used while other threads are stopped. */

static inline uint64_t os_page_size(void)
{
	return (uint64_t)getpagesize();
}

static inline uint64_t os_now_by_kernel_ns(void)
{
	struct timespec now = { 0 };

	sys_call(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Gives the memory behind part of a file back to the system. */
static inline void os_punch(int fd, uint64_t offset, uint64_t length)
{
	sys_call(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

/* madvise. Returns 0 or a negative errno. */
static inline int os_advise(uint64_t address, size_t length, int advice)
{
	return (int)sys_call(SYS_madvise, address, length, advice);
}
