/* Files that users write, however they were saved. */
#pragma once

#include <stddef.h>

/*
 * Returns the file as UTF-8 with plain spaces and newlines, for the caller to free. Or else says
 * what is wrong, calling the contents `what`, and returns NULL.
 */
char *text_file_read(const char *path, const char *what, size_t most_kib);
