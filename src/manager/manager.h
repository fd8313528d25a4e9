/* The manager: the one process that a fabric adds. It is never on the data path. */
#pragma once

#include "manager/settings.h"

/* Gives the calling process all the descriptors that it may have. */
void manager_raise_limits(void);

/*
 * Runs until the last connection has closed, or until it is told to end, and then removes the
 * directory, whose lock the caller has passed on. `first_client` is a connected socket; if the
 * fabric cannot be made, the reply to its first request has the errno. Returns the exit status.
 */
int manager_run(const struct fabric_settings *settings, const char *directory, int directory_fd,
		int first_client, int subnet_fd);
