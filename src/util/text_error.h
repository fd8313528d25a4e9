/* A mistake in a file that a user wrote. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct text_error {
	unsigned line;
	char text[500];
};

/* Sets the text, and gives false. */
#define text_mistake(error, ...) \
	(snprintf((error)->text, sizeof((error)->text), __VA_ARGS__), false)
