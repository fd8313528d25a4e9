#include "pci/teardown.h"

#include "pci/flow_rules.h"
#include "pci/port.h"

void teardown_objects(struct function *function)
{
	flow_rules_clear(function);

	/* No two objects use each other, so each round ends some. */
	for (bool has_ended_any = true; has_ended_any;) {
		has_ended_any = false;
		table_for_each(struct fw_object, object, &function->firmware.objects)
			has_ended_any |= !object->users && !(object->core && object->core->users) &&
					 !fw_destroy(object);
	}
	function->settings.state =
		(enum function_state)min_u64(function->settings.state, FUNCTION_ENABLED);
	if (!function->settings.port.has_driver)
		return;
	function->settings.port = (struct guest_port){ 0 };
	port_publish(function);
}

void teardown_and_forget(struct function *function)
{
	teardown_objects(function);
	function->settings = (struct function_settings){ 0 };
	function->context.is_dead = false;
}
