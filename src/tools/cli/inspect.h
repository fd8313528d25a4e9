/* Reads a running fabric into the JSON that `softhca status --json` prints. */
#pragma once

#include "tools/cli/attach.h"

#include <jansson.h>

json_t *inspect_fabric(const struct attachment *attachment, bool with_regions);

/* A field of such an object. A string that is missing or null gives "-". */
static inline const char *string_at(const json_t *object, const char *key)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value ? value : "-";
}

static inline long long number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}
