/* A pseudo-terminal that stands between the user's and a command on another host. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <termios.h>

#define TERMINAL_FDS 2

/* With descriptors of -1, each function but the first does nothing. */
struct terminal {
	int master, slave;
	struct termios saved;
	bool input_has_ended;
	unsigned pending; /* bytes of `input` */
	char input[256];
};

/* Only if standard input is a terminal, which it then makes raw. */
void terminal_open(struct terminal *terminal);
void terminal_close(struct terminal *terminal);
void terminal_copy_size(const struct terminal *terminal);

/* Before and after a poll(). */
void terminal_watch(const struct terminal *terminal, struct pollfd fds[TERMINAL_FDS]);
void terminal_relay(struct terminal *terminal, const struct pollfd fds[TERMINAL_FDS]);
