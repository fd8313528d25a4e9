#include "pci/port.h"

#include "abi/control_message.h"
#include "ipc/explain.h"

void port_publish(struct function *function)
{
	struct control_message message = { .code = CONTROL_GUEST_PORT };

	control_put(&message, guest_port, function->settings.port);
	if (session_call(function_session(function), &message, NULL, NULL))
		tell(function_session(function), "a guest's port is not as its driver has set it");
}

bool port_is_up(const struct function *function)
{
	return function_port(function)->state == IBV_PORT_ACTIVE &&
	       !function->settings.is_port_down;
}

int port_read_traffic(struct function *function, struct traffic *traffic)
{
	struct control_message message = { .code = CONTROL_GUEST_TRAFFIC };
	int ret = session_call(function_session(function), &message, NULL, NULL);

	memcpy(traffic, &message.traffic, sizeof(*traffic));
	return ret;
}
