/* Where libc's calls reach a model that stands in for the kernel's uverbs device. */
#pragma once

#include "util/util.h"

struct kernel_device {
	/* These return what libc's functions do. `number` counts the program's devices from 0. */
	int (*open)(uint32_t number, int flags);
	/* For an mmap of one of our descriptors, and any munmap. Returns false to pass it on. */
	bool (*map)(long number, const long *arguments, long *result);
	/* The program is about to close one of our descriptors. */
	void (*note_close)(int fd);
	/* Objects have been loaded, and their constructors are about to run. */
	void (*note_load)(void);
};

/* NULL in the default model. */
extern const struct kernel_device *kernel_device;
