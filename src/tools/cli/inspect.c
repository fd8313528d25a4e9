#include "tools/cli/inspect.h"

#include "ipc/inquiry.h"
#include "ipc/traffic.h"
#include "manager/limits.h"
#include "proto/ipoib.h"
#include "proto/neighbour.h"
#include "tools/cli/inspect_process.h"
#include "tools/cli/member_view.h"
#include "util/os.h"

#include <arpa/inet.h>

#define TRIES 4

/* For the processes' answers: all of them, and after that each one. A stopped one gives none. */
#define PATIENCE_NS (200 * NS_PER_MS)
#define LEAST_PATIENCE_NS (10 * NS_PER_MS)

static json_t *hex_groups(const void *value, size_t length, size_t group)
{
	const uint8_t *bytes = value;
	char buffer[64];
	int used = 0;

	for (size_t i = 0; i < length; i++)
		used += snprintf(buffer + used, sizeof(buffer) - (size_t)used, "%s%02x",
				 i && i % group == 0 ? ":" : "", bytes[i]);
	return json_string(buffer);
}

static json_t *describe_port(const struct port *port, uint32_t number,
			     const struct traffic *traffic)
{
	json_t *gids = json_array(), *counters = inspect_traffic(traffic);

	for (int i = 0; i < GID_TABLE_SIZE; i++) {
		char address[INET6_ADDRSTRLEN];

		if (!gid_is_empty(&port->gids[i].gid) &&
		    inet_ntop(AF_INET6, port->gids[i].gid.raw, address, sizeof(address)))
			json_array_append_new(gids,
					      json_pack("{si ss}", "index", i, "gid", address));
	}
	json_object_set_new(counters, "receive_drops",
			    json_integer((json_int_t)port->receive_drops));
	json_object_set_new(counters, "qkey_violations",
			    json_integer((json_int_t)port->qkey_violations));
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		json_object_set_new(counters, counter_name(counter),
				    json_integer((json_int_t)port->counters[counter]));
	return json_pack("{si ss si so so so so}", "port", (int)number, "state",
			 port_state_name(port->state), "mtu", 1 << mtu_shift(port->mtu), "netdev",
			 inspect_text(port->netdev, sizeof(port->netdev)), "mac",
			 hex_groups(port->mac, sizeof(port->mac), 1), "gids", gids, "counters",
			 counters);
}

static json_t *node_name(const struct attachment *attachment, uint32_t device)
{
	uint32_t port = fabric_subnet_port(attachment->fabric, port_id(device, 1));

	if (fabric_is_cluster(attachment->fabric))
		return inspect_text(
			attachment->fabric->hosts[host_of_device(attachment->fabric, device)].name,
			HOST_NAME_BYTES);
	return attachment->subnet ? inspect_text(subnet_node_of(attachment->subnet, port)->name,
						 NODE_DESCRIPTION_BYTES)
				  : json_null();
}

static json_t *with_lids(json_t *description, const struct attachment *attachment, uint32_t port)
{
	const struct subnet *subnet = attachment->subnet;

	if (!subnet)
		return description;

	struct in_addr address = { htobe32(subnet_address(attachment->fabric, subnet, port)) };

	json_object_update_new(description,
			       json_pack("{si si si ss}", "lid",
					 (int)subnet_get(subnet, port, PORT_LID), "lmc",
					 (int)subnet_get(subnet, port, PORT_LMC), "sm_lid",
					 (int)subnet_get(subnet, port, PORT_SM_LID), "address",
					 inet_ntoa(address)));
	return description;
}

static json_t *describe_device(const struct attachment *attachment, uint32_t index,
			       const struct port_traffic *sum)
{
	struct fabric *fabric = attachment->fabric;
	const struct device *device = &fabric->devices[index];
	json_t *ports = json_array(), *resources = json_object();

	for (uint32_t number = 1; number <= device->port_count; number++)
		json_array_append_new(ports,
				      with_lids(describe_port(&device->ports[number - 1], number,
							      &sum->of[port_id(index, number)]),
						attachment, device->ports[number - 1].subnet_port));
	for (enum resource kind = 0; kind < RESOURCE_KINDS; kind++)
		json_object_set_new(
			resources, resource_name(kind),
			json_pack("{sI sI}", "used", (json_int_t)fabric_usage(fabric, index, kind),
				  "limit", (json_int_t)fabric->settings.limits.objects[kind]));
	return json_pack("{so sb sb so so so so}", "name",
			 inspect_text(device->name, sizeof(device->name)), "removed",
			 (int)device->is_removed, "guest", (int)device->has_guest, "node",
			 node_name(attachment, index), "guid",
			 hex_groups(&device->guid, sizeof(device->guid), 2), "resources", resources,
			 "ports", ports);
}

/* Returns NULL if it has left. */
static json_t *describe_process(const struct attachment *attachment, uint32_t member_id,
				struct port_traffic *sum, struct detail detail)
{
	SCOPED(member_view_close) struct member_view view = { 0 };

	if (!member_view_open(&view, attachment, member_id))
		return NULL;
	inquiry_ask(view.arena, view.doorbell, 0);
	detail.has_figures = inquiry_await(
		view.arena, max_u64(detail.deadline_ns, os_now_ns() + LEAST_PATIENCE_NS));

	json_t *description =
		inspect_process(attachment->fabric, &view.process, view.arena, detail);
	struct device_range devices = view.member->devices;

	json_object_set_new(description, "node",
			    devices.count == 1 || fabric_is_cluster(attachment->fabric)
				    ? node_name(attachment, devices.first)
				    : json_null());
	traffic_sum_add(sum, view.arena);
	return description;
}

static json_t *describe_listeners(int socket)
{
	struct control_message message = { .code = CONTROL_CM_LISTENER };
	json_t *listeners = json_array();
	struct control_listener listener;

	while (!control_call(socket, &message, NULL, NULL)) {
		listener = message.listener;
		json_array_append_new(
			listeners,
			json_pack("{si so si ss}", "pid", (int)listener.pid, "address",
				  inspect_text(listener.address, sizeof(listener.address)), "port",
				  listener.port, "type", listener.is_datagram ? "UD" : "RC"));
		message = (struct control_message){ .code = CONTROL_CM_LISTENER,
						    .place = message.place };
	}
	return listeners;
}

static json_t *describe_interface(struct fabric *fabric, const struct interface *interface)
{
	struct port *port = fabric_port(fabric, interface->port);
	json_t *addresses = json_array(), *channels = json_array();

	for (unsigned i = 0; i < INTERFACE_ADDRESSES; i++) {
		const struct interface_address *address = &interface->addresses[i];

		if (!gid_is_empty(&address->ip))
			json_array_append_new(
				addresses,
				json_sprintf("%s/%u", gid_to_text(&address->ip).text,
					     address->prefix_bits -
						     (gid_is_ipv4(&address->ip) ? 96U : 0)));
	}
	for (uint32_t i = 0; i < interface->channel_count && i < MAX_CHANNELS; i++) {
		json_t *channel = json_pack("{si}", "channel", (int)i);

		for (enum channel_counter counter = 0; counter < CHANNEL_COUNTERS; counter++)
			json_object_set_new(
				channel, channel_counter_name(counter),
				json_integer((json_int_t)interface->channels[i].counters[counter]));
		json_array_append_new(channels, channel);
	}
	return json_pack("{so ss si so si so so so si sb so so}", "name",
			 inspect_text(interface->name, sizeof(interface->name)), "type",
			 interface->pkey ? "ipoib" : "tap", "pid", (int)interface->pid, "device",
			 inspect_device_name(fabric, (uint16_t)port_id_device(interface->port)),
			 "port", port_id_number(interface->port), "link_address",
			 interface->pkey
				 ? json_string(ipoib_address_text(
						       &(struct link_address){ interface->qpn,
									       port->gids[0].gid })
						       .text)
				 : hex_groups(port->mac, sizeof(port->mac), 1),
			 "pkey", interface->pkey ? json_integer(interface->pkey) : json_null(),
			 "qkey", interface->pkey ? json_integer(interface->qkey) : json_null(),
			 "mtu", (int)interface->mtu, "carrier", (int)interface->has_carrier,
			 "addresses", addresses, "channels", channels);
}

static json_t *describe_faults(const struct injections *injections)
{
	json_t *faults = json_array();

	for (const struct injection_record *record = injections->records;
	     record < injections->records + min_u64(injections->end, MAX_INJECTIONS); record++)
		if (record->phase)
			json_array_append_new(
				faults,
				json_pack("{so ss sb sI sI}", "fault",
					  inspect_text(record->terms.text,
						       sizeof(record->terms.text)),
					  "state",
					  record->phase == INJECTION_PENDING ? "pending" : "active",
					  "of_run", record->terms.aim.run != 0, "seed",
					  (json_int_t)record->terms.seed, "hits",
					  (json_int_t)record->hits));
	return faults;
}

static json_t *describe_hosts(const struct fabric *fabric)
{
	json_t *hosts = json_array();

	for (uint32_t i = 0; i < fabric->settings.host_count; i++) {
		const struct host *host = &fabric->hosts[i];

		json_array_append_new(hosts,
				      json_pack("{so ss sb si sI sI}", "name",
						inspect_text(host->name, sizeof(host->name)),
						"address", gid_to_text(&host->network.self).text,
						"on", !host_is_off(host), "side", (int)host->side,
						"queue_drops", (json_int_t)host->queue_drops,
						"queue_marks", (json_int_t)host->queue_marks));
	}
	return hosts;
}

static json_t *describe_fabric(const struct attachment *attachment, struct detail detail)
{
	struct fabric *fabric = attachment->fabric;
	json_t *devices = json_array(), *processes = json_array(), *interfaces = json_array();
	struct port_traffic sum;

	traffic_sum_start(&sum, fabric);
	for (uint32_t slot = 0; slot < fabric->member_end && slot < MAX_MEMBERS; slot++) {
		uint32_t member_id = member_id_of(&fabric->members[slot]);

		if (member_id)
			json_array_append_new(
				processes, describe_process(attachment, member_id, &sum, detail));
	}
	for (uint32_t i = 0; i < fabric->device_end; i++)
		if (fabric->devices[i].port_count)
			json_array_append_new(devices, describe_device(attachment, i, &sum));
	fabric_for_each_interface(interface, fabric)
		if (interface->port)
			json_array_append_new(interfaces, describe_interface(fabric, interface));

	const struct fabric_settings *settings = &fabric->settings;

	json_t *limits = json_object();
	const char *name;
	uint32_t value;

	for (size_t i = 0; (name = limits_describe(&settings->limits, i, &value)); i++)
		json_object_set_new(limits, name, json_integer(value));
	return json_pack(
		"{so ss ss ss so ss ss ss so si so so so so so so sI}", "fabric",
		inspect_text(settings->name, sizeof(settings->name)), "version", SOFTHCA_VERSION,
		"model", options_value(settings, OPTION_MODEL).text, "link",
		options_value(settings, OPTION_LINK).text, "netdev",
		settings->netdev[0] ? inspect_text(settings->netdev, sizeof(settings->netdev))
				    : json_null(),
		"path", options_value(settings, OPTION_PATH).text, "memory",
		options_value(settings, OPTION_MEMORY).text, "profile",
		options_value(settings, OPTION_PROFILE).text, "limits", limits, "manager_pid",
		(int)attachment->manager_pid, "hosts", describe_hosts(fabric), "devices", devices,
		"processes", processes, "listeners", describe_listeners(attachment->socket),
		"interfaces", interfaces, "faults", describe_faults(&fabric->injections),
		"findings", (json_int_t)fabric->findings);
}

/* Asking for the listeners comes last, and so waits for the manager to retire a member. */
json_t *inspect_fabric(const struct attachment *attachment, bool with_regions)
{
	struct detail detail = { with_regions, .deadline_ns = os_now_ns() + PATIENCE_NS };

	for (int tries = 1;; tries++) {
		uint32_t retirements = attachment->fabric->retirements;
		json_t *description = describe_fabric(attachment, detail);

		if (retirements == attachment->fabric->retirements || tries == TRIES)
			return description;
		json_decref(description);
	}
}
