/* Starts the subnet's management, and gives each datagram that arrives to its agent. */
#pragma once

#include "manager/ib/management.h"

/* Brings the links up. With a built-in manager, it also gives out LIDs and fills the tables. */
int management_init(struct management *management, struct fabric *fabric, struct subnet *subnet);
void management_fini(struct management *management);

/* Delivers what has been sent, acts on what has expired, and returns the next deadline or NEVER. */
uint64_t management_advance(struct management *management, uint64_t now_ns);

/* Sets or clears the capability that says that a subnet manager runs on the port. */
void management_set_sm(struct management *management, uint32_t port, bool runs);

/* The same for all the capabilities that are software's to set. The others do not count. */
void management_set_services(struct management *management, uint32_t port, uint32_t capabilities);

/* Turns a request of a port's own driver into its response. It needs no M_Key. */
void management_answer_own(struct management *management, uint32_t port, uint8_t *mad);

/* Returns whether that is a change. */
bool management_describe_node(struct management *management, struct subnet_node *node,
			      const char *description);
