/*
 * /dev/infiniband/rdma_cm for the stock librdmacm. Its commands go to the manager, and its
 * descriptor is the channel's event tokens. Only librdmacm's own calls are redirected, so
 * the rest of the program pays nothing for them.
 */
#pragma once

/* As open(): a descriptor, or -1 and errno. */
int cm_device_open(int flags);

/* Ends the wait of every thread that waits for an event, once the manager has gone. */
void cm_device_wake_all(void);

/* The program is about to close a descriptor, which may be a channel. */
void cm_device_note_close(int fd);
