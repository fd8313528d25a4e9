/* The CM's commands and events, as a program that uses librdmacm knows them. */
#pragma once

#include "abi/verb.h"
#include "manager/cm/cm.h"

/* The call that gives the command, or VERB_COUNT for one with which librdmacm only probes. */
enum verb cm_words_verb(uint32_t command);

/* Tells of the event if it is an error. */
void cm_words_tell_event(const struct rdma_ucm_event_resp *event);
