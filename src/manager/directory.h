/*
 * A fabric's directory, which holds its control socket and its sysfs tree. Only its owner can enter
 * it. A lock on the directory itself says that a manager runs, or is starting.
 *
 * Another user may take its usual path, its home, or leave it again at any time. So the fabric may
 * also be at that path with a random ending, and whatever is not the owner's is passed over.
 */
#pragma once

#include "util/util.h"

#define RUNTIME_DIRECTORY_VARIABLE "SOFTHCA_RUNTIME_DIR"

/* Where fabrics' directories go. */
const char *directory_base(void);

/* `namespace` is 0, or the network namespace that it is for. False if the path does not fit. */
bool directory_home(const char *fabric_name, uint64_t namespace, char *path, size_t size);

/*
 * Opens a directory of the fabric, and gives its path in PATH_MAX bytes. With `create` it makes one
 * if there is none. Returns the descriptor or a negative errno: -EPERM if it is open to others,
 * -EAGAIN if it was just being removed.
 */
int directory_open(const char *home, bool create, char *path);

/*
 * Gives a link to the file, in PATH_MAX bytes. Its directory is never removed: a shell may have
 * the link in LD_PRELOAD long after its fabric has ended, and nobody else must get that path.
 */
bool directory_link(const char *file, char *link);

/* Takes the lock without waiting. False if it is held, or the directory has been removed. */
bool directory_try_lock(int fd);

/*
 * Removes the fabric's other directories. Returns 0, -EAGAIN if one of them is locked, or another
 * negative errno. The caller has locked `path` first, so of two that race at most one gets 0.
 */
int directory_remove_rivals(const char *home, const char *path);

/* These two need the lock, and one free descriptor. */
void directory_empty(int fd);
void directory_remove(int fd, const char *path);
