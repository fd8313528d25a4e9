/*
 * Objects that are loaded with RTLD_DEEPBIND look in their own dependencies first, and so would
 * pass this library by. Their imports are redirected before their constructors run.
 */
#pragma once

/* For dlopen's assembly entry point; see dlsym.h. */
void *dlopen_choose(const char *path, int flags);
