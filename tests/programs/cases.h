/* For a program whose argument names the function to run. */
#pragma once

#include <err.h>
#include <stdlib.h>
#include <string.h>

typedef void test_case(void);

struct named_case {
	const char *name;
	test_case *run;
};

/* clang-format off */
#define CASE(name) { #name, name }
/* clang-format on */

/* A zeroed one ends them. */
static inline test_case *case_named(const struct named_case *cases, int argc, char **argv)
{
	for (; argc > 1 && cases->name; cases++)
		if (!strcmp(argv[1], cases->name))
			return cases->run;
	errx(EXIT_FAILURE, "no such case");
}
