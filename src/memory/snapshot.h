/* Gives the child of a fork its own copy of moved pages, as Linux does for pinned ones. */
#pragma once

void snapshot_before_fork(void);
void snapshot_in_parent(void);

/* Must run before anything else in the child writes to memory that could be shared. */
void snapshot_in_child(void);
