/* Gives our verbs to a program that loads libibverbs with dlopen, as NCCL does. */
#pragma once

/*
 * The assembly entry points call these, and then jump to the function that they return. A jump
 * keeps the caller's return address, by which RTLD_NEXT and RTLD_DEFAULT choose what to search.
 */
void *dlsym_choose(void *handle, const char *name);
void *dlvsym_choose(void *handle, const char *name);
