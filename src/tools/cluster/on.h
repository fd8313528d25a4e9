/* `softhca on`, and the cluster's ssh. */
#pragma once

#include <stdbool.h>

/* As ssh has it, for a failure that is not the command's. */
#define EXIT_NO_HOST 255

/* Takes the words after the command's name, and returns the exit status. */
int command_on(char **words, bool is_ssh);
