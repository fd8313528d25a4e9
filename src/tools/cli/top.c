/* `softhca top`: the screen and the keys. */
#include "tools/cli/commands.h"

#include "tools/cli/inspect.h"
#include "tools/cli/report.h"
#include "tools/cli/top_rows.h"
#include "util/os.h"

#include <curses.h>
#include <locale.h>

#define TICK_MS 1000
#define FIRST_TICK_MS 200
#define HEADING_LINES 3
#define NUMBER_COLUMNS 8
#define FIGURES_COLUMNS (7 + TOP_COUNTERS * NUMBER_COLUMNS)

struct screen {
	char heading[300];
	struct top_rows rows;
	uint64_t read_ns;
	int first_row;
};

static void print_amount(double amount)
{
	const char *prefix = " kMGTPE";

	for (; amount >= 999.5 && prefix[1]; prefix++)
		amount /= 1000;
	if (*prefix == ' ')
		printw("%*.0f", NUMBER_COLUMNS, amount);
	else
		printw("%*.*f%c", NUMBER_COLUMNS - 1,
		       amount < 9.995	? 2
		       : amount < 99.95 ? 1
					: 0,
		       amount, *prefix);
}

/* What runs past the line's end is wiped by the next line. Returns that line. */
static int draw_row(const struct top_row *row, int line, int column)
{
	attrset(row->kind == TOP_PROCESS ? A_BOLD : A_NORMAL);
	move(line, 0);
	clrtobot();
	addstr(row->name);
	if (row->kind == TOP_CQ)
		return line + 1;
	move(line, column);
	clrtobot();
	printw(" %-6s", row->state);
	for (enum top_counter counter = 0; counter < TOP_COUNTERS; counter++)
		print_amount(counter < TOP_TOTALS ? row->rates[counter]
						  : (double)row->counts[counter]);
	for (size_t i = 0; i < ARRAY_SIZE(row->queues); i++)
		if (row->queues[i].text[0] && ++line < LINES)
			mvprintw(line, 0, "    %.*s", COLS > 5 ? COLS - 5 : 0, row->queues[i].text);
	return line + 1;
}

/* From which the rest just fills the screen. */
static int last_first_row(const struct top_rows *rows)
{
	int first = (int)rows->count;

	for (int room = LINES - HEADING_LINES; first; first--) {
		const struct top_row *row = &rows->each[first - 1];

		if ((room -= 1 + !!row->queues[0].text[0] + !!row->queues[1].text[0]) < 0)
			break;
	}
	return first;
}

static void draw(struct screen *screen)
{
	int count = (int)screen->rows.count, last = last_first_row(&screen->rows);
	int column = COLS - FIGURES_COLUMNS - 1;

	column = column > 44 ? 44 : column < 12 ? 12 : column;
	screen->first_row = screen->first_row > last ? last : screen->first_row;
	screen->first_row = screen->first_row < 0 ? 0 : screen->first_row;
	erase();
	attrset(A_NORMAL);
	addstr(screen->heading);
	attrset(A_REVERSE);
	mvprintw(HEADING_LINES - 1, 0,
		 "%-*.*s STATE  OUT B/s  IN B/s OUT p/s  IN p/s RETRIES  ERRORS", column, column,
		 "PORT, PROCESS OR QP");
	for (int i = screen->first_row, line = HEADING_LINES; i < count && line < LINES; i++)
		line = draw_row(&screen->rows.each[i], line, column);
	refresh();
}

/* It attaches only for a moment, and so keeps no fabric up. */
static void read_fabric(struct screen *screen, struct attachment *attachment, const char *name)
{
	json_t *status = attachment->fabric ? inspect_fabric(attachment, false) : NULL;
	uint64_t now_ns = os_now_ns();
	struct top_rows rows =
		top_rows_read(status, &screen->rows, (double)(now_ns - screen->read_ns) / NS_PER_S);

	if (status)
		snprintf(screen->heading, sizeof(screen->heading),
			 "fabric %s  link %s  processes %zu  faults %zu  findings %lld  (q quits)",
			 name, string_at(status, "link"),
			 json_array_size(json_object_get(status, "processes")),
			 json_array_size(json_object_get(status, "faults")),
			 number_at(status, "findings"));
	else
		snprintf(screen->heading, sizeof(screen->heading),
			 "fabric %s is not running  (q quits)", name);
	free(screen->rows.each);
	screen->rows = rows;
	screen->read_ns = now_ns;
	json_decref(status);
	detach(attachment);
}

/* Returns false if the user has had enough, or the terminal has gone. */
static bool serve_keys(struct screen *screen, uint64_t until_ns)
{
	for (uint64_t now_ns; (now_ns = os_now_ns()) < until_ns;) {
		draw(screen);
		timeout((int)((until_ns - now_ns) / NS_PER_MS) + 1);

		int key = getch(), page = LINES - HEADING_LINES;

		if (key == 'q' || key == 'Q' || !isatty(STDIN_FILENO))
			return false;
		screen->first_row += key == KEY_DOWN	? 1
				     : key == KEY_UP	? -1
				     : key == KEY_NPAGE ? page
				     : key == KEY_PPAGE ? -page
							: 0;
	}
	return true;
}

int command_top(const struct options *given)
{
	struct options options = *given;
	struct attachment attachment;
	struct screen screen = { 0 };
	int ret = 0;

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return fail(EXIT_USAGE,
			    "top needs a terminal; 'softhca status --json' has the same counts");
	if (attach_to_any(&attachment, &options, false))
		return EXIT_FAILURE;
	setlocale(LC_CTYPE, "");
	if (!newterm(NULL, stdout, stdin))
		return fail(EXIT_FAILURE, "this host does not know the terminal that TERM names");
	cbreak();
	noecho();
	keypad(stdscr, true);
	curs_set(0);
	for (uint64_t tick_ms = FIRST_TICK_MS; !ret || ret == -ENOENT; tick_ms = TICK_MS) {
		read_fabric(&screen, &attachment, options.settings.name);
		if (!serve_keys(&screen, screen.read_ns + tick_ms * NS_PER_MS))
			break;
		ret = attach(&attachment, &options, ATTACH_IF_RUNNING);
	}
	endwin();
	free(screen.rows.each);
	return !ret || ret == -ENOENT ? EXIT_SUCCESS
				      : fail(EXIT_FAILURE, "cannot read fabric '%s' any more: %s",
					     options.settings.name, strerror(-ret));
}
