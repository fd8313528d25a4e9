/* Gives the child of a fork its own copy of moved pages, as Linux does for pinned ones. */
#pragma once

/*
 * Calls `make_child`, which gives 0 in the child and -1 after an error, and returns what it does.
 * Between the fork and its return it may write only to its stack and to the thread's control block.
 */
long snapshot_around(long (*make_child)(void *), void *argument);
