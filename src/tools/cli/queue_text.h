/* How `status` and `top` word the depth of a queue, from the JSON of the first. */
#pragma once

#include <jansson.h>

struct queue_text {
	char text[200];
};

/* `key` is "send_queue" or "receive_queue". */
struct queue_text queue_text(const json_t *qp, const char *key);
struct queue_text queue_text_of_cq(const json_t *cq);
