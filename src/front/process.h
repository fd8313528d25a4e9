/* The one adapter of a process that has loaded the library, with all the layers that stand on it.
 */
#pragma once

#include "hca/hca.h"

extern struct hca process_hca;
#define process_session (&process_hca.session)

/* What the progress thread tells the front ends, with the adapter lock. */
struct process_events {
	void (*member_left)(void);
	void (*fabric_lost)(void);
};

/* Before any verb is called. */
void process_init(const struct front_end *front, struct process_events events);

/* With the adapter lock: joins the fabric and starts the progress thread, once. Returns 0 or a
 * negative errno. */
int process_start(void);

/* For pthread_atfork(). The child is no member of the fabric, and joins as a new one if it uses a
 * verb. */
void process_before_fork(void);
void process_after_fork(void);
void process_in_child(void);

void process_finish(void);
