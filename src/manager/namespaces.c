#include "manager/namespaces.h"

#include "abi/injection.h"

#include <sched.h>

/* The manager has no use for descriptor 0, which stands for none. */
static int namespaces[MAX_HOSTS], current;

int namespaces_add(uint32_t host, int fd)
{
	namespaces[host] = fd;
	return namespaces_enter(host);
}

int namespaces_enter(uint32_t host)
{
	if (namespaces[host] != current && setns(namespaces[host], CLONE_NEWNET))
		return -errno;
	current = namespaces[host];
	return 0;
}
