/* The paths of RDMA devices in /sys and /dev, and the fabric's tree that stands in for them. */
#pragma once

#include "util/util.h"

/* Quick, and safe for NULL. */
bool paths_is_ours(const char *path);

/* Returns whether the path is a device that the library answers for, with what open(2) gives. */
bool paths_open_device(const char *path, int flags, int *result);

/* Returns the path in the tree, in `buffer` of PATH_MAX bytes. Counters there are made current. */
const char *paths_redirect(const char *path, char *buffer);

/* Turns a path in the tree back into the one that the program knows. */
void paths_restore(char *path);

/* realpath() for a path of ours. */
char *paths_resolve(const char *path, char *result);
