/* An adapter's limits: the profiles, and the settings file that changes single ones. */
#pragma once

#include "abi/fabric.h"
#include "util/text_error.h"

enum profile { PROFILE_DEFAULT, PROFILE_SMALL, PROFILE_TINY, PROFILES };

#define LIMITS_FILE_KIB 64

void limits_choose(struct limits *limits, enum profile profile);

/* Applies the text of a settings file. Returns false, with the first mistake in `*error`. */
bool limits_parse(struct limits *limits, const char *text, struct text_error *error);

/* Steps through the limits from `index` 0. Returns NULL after the last. */
const char *limits_describe(const struct limits *limits, size_t index, uint32_t *value);
