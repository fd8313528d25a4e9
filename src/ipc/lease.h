/*
 * A lease is a connection to the manager that a process hands down to its descendants. It keeps
 * the fabric up, and is the way in for one that has given up the fabric's user.
 */
#pragma once

/*
 * Makes a lease of a copy of the greeted connection. `flags` may have O_CLOEXEC. Returns it, or a
 * negative errno.
 */
int lease_create(int socket, const char *directory, int flags);

/* Returns this process's lease of that fabric, or -ENOENT. */
int lease_find(const char *directory);

/* As control_connect(), but through the lease where the directory is another user's. */
int lease_connect(const char *directory);
