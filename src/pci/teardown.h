/* Ending all that a guest has made, whatever state it has left that in. */
#pragma once

#include "pci/state.h"

/* Afterwards no peer reaches its memory. */
void teardown_objects(struct function *function);

/* The same as firmware that starts again, which a fatal error needs. */
void teardown_and_forget(struct function *function);
