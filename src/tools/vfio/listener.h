/* The server's socket. */
#pragma once

/* Takes the place of one that nobody listens on. Returns it, or -1 after reporting. */
int listener_open(const char *path);

/* Those that attach QEMU to it, on one line and for a shell. */
void listener_print_arguments(const char *path);
