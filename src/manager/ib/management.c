#include "manager/ib/management.h"

void management_publish(struct management *management, uint32_t port, uint32_t changes)
{
	management->fabric->generation++;
	if (subnet_end(management->subnet, port)->adapter_port)
		management->port_changed(management, port, changes);
}
