/* Reads a running fabric into the JSON that `softhca status --json` prints. */
#pragma once

#include "cli/attach.h"

#include <jansson.h>

json_t *inspect_fabric(const struct attachment *attachment);
