/*
 * A fabric's directory, which holds its control socket and its sysfs tree. Only its owner can enter
 * it. A lock on the directory itself says that a manager runs, or is starting.
 */
#pragma once

#include "base/util.h"

#define RUNTIME_DIRECTORY_VARIABLE "SOFTHCA_RUNTIME_DIR"

/* Where fabrics' directories go. */
const char *directory_base(void);

/* `namespace` is 0, or the network namespace that it is for. False if the path does not fit. */
bool directory_path(const char *fabric_name, uint64_t namespace, char *path, size_t size);

/*
 * Opens the directory, making it first if `create` is set. Returns the descriptor or a negative
 * errno: -EPERM if it is another user's or open to others, -EAGAIN if it was just being removed.
 */
int directory_open(const char *path, bool create);

/* Takes the lock without waiting. False if it is held, or the directory has been removed. */
bool directory_try_lock(int fd);

/* These two need the lock. */
void directory_empty(int fd);
void directory_remove(int fd, const char *path);
