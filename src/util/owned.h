/*
 * The library's descriptors among the program's. A daemon closes all that it has, and then uses
 * their numbers again. Hidden ones are spared, and shown ones are known to be gone.
 */
#pragma once

#include "util/util.h"

/* For one that the program knows nothing of. Returns its new number. An error passes through. */
int owned_hide(int fd);

/* The same for one that the child of a fork is to keep. */
int owned_hide_for_children(int fd);

/* For one that the program is given. Returns 0 or a negative errno. */
int owned_show(int fd, const void *owner);

/* Returns `fd`, or -1 if the program has closed it. */
int owned_by(int fd, const void *owner);

/* Closes a shown one unless the program has. */
void owned_close(int *fd, const void *owner);

/* The program is about to close it. Returns false for a hidden one, which must stay open. */
bool owned_give_up(int fd);

/* Whether it is either kind. The child of a vfork has none. */
bool owned_is_ours(int fd);

/* All are below this. */
extern _Atomic uint32_t owned_end;

/* Closes a descriptor of any kind, unless it is negative. */
void owned_discard(int fd);

/* In the child of a fork: closes the hidden ones, which belong to the parent's adapter. */
void owned_inherit(void);
