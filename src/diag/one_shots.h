/* Faults that happen once, to this process's objects. Each gives an asynchronous event. */
#pragma once

#include "hca/hca.h"

/* In the progress thread, with the adapter lock. */
void one_shots_serve(struct hca *hca);
