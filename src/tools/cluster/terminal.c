#include "tools/cluster/terminal.h"

#include "util/os.h"

#include <pty.h>

void terminal_copy_size(const struct terminal *terminal)
{
	struct winsize size;

	if (!ioctl(STDIN_FILENO, TIOCGWINSZ, &size))
		ioctl(terminal->master, TIOCSWINSZ, &size);
}

void terminal_open(struct terminal *terminal)
{
	if (tcgetattr(STDIN_FILENO, &terminal->saved) ||
	    openpty(&terminal->master, &terminal->slave, NULL, &terminal->saved, NULL))
		return;

	struct termios raw = terminal->saved;

	fcntl(terminal->master, F_SETFL, O_NONBLOCK);
	terminal_copy_size(terminal);
	cfmakeraw(&raw);
	tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

static bool show_output(const struct terminal *terminal)
{
	char bytes[4096];
	ssize_t length = read(terminal->master, bytes, sizeof(bytes));

	return length > 0 && write(isatty(STDOUT_FILENO) ? STDOUT_FILENO : STDIN_FILENO, bytes,
				   (size_t)length) > 0;
}

void terminal_close(struct terminal *terminal)
{
	if (terminal->master < 0)
		return;
	while (show_output(terminal))
		continue;
	tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
	os_close(&terminal->master);
	os_close(&terminal->slave);
}

void terminal_watch(const struct terminal *terminal, struct pollfd fds[TERMINAL_FDS])
{
	bool reads = terminal->master >= 0 && !terminal->input_has_ended && !terminal->pending;

	fds[0] = (struct pollfd){ reads ? STDIN_FILENO : -1, POLLIN };
	fds[1] = (struct pollfd){ terminal->master, terminal->pending ? POLLIN | POLLOUT : POLLIN };
}

void terminal_relay(struct terminal *terminal, const struct pollfd fds[TERMINAL_FDS])
{
	if (fds[0].revents) {
		ssize_t length = read(STDIN_FILENO, terminal->input, sizeof(terminal->input));

		terminal->input_has_ended = length <= 0;
		terminal->pending = length > 0 ? (unsigned)length : 0;
	}

	ssize_t taken =
		terminal->pending ? write(terminal->master, terminal->input, terminal->pending) : 0;

	if (taken > 0) {
		terminal->pending -= (unsigned)taken;
		memmove(terminal->input, terminal->input + taken, terminal->pending);
	}
	if (fds[1].revents & POLLIN)
		show_output(terminal);
}
