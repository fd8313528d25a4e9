/* What <softhca/dv.h> calls. */
#pragma once

#include <softhca/dv.h>

extern const struct softhcadv_ops verbs_extensions;
