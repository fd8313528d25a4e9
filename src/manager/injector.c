#include "manager/injector.h"

#include "abi/injection_match.h"
#include "abi/names.h"
#include "manager/ib/links.h"
#include "manager/netdev.h"
#include "util/os.h"

#define for_each_fault(record, service)                                                            \
	for (struct injection_record *record = (service)->fabric->injections.records;              \
	     (record) < (service)->fabric->injections.records + (service)->fabric->injections.end; \
	     (record)++)                                                                           \
		if ((record)->phase)

static struct timing *timing_of(struct service *service, const struct injection_record *record)
{
	return &service->injector.timings[record - service->fabric->injections.records];
}

/* ---- Links and devices ---- */

/* Both ends of a cable give the same. */
static uint32_t link_of(const struct service *service, uint32_t port)
{
	return service->subnet ? (uint32_t)min_u64(port, subnet_port(service->subnet, port)->peer)
			       : port;
}

static void cut_port(struct service *service, uint16_t id, bool is_cut)
{
	struct fabric *fabric = service->fabric;
	struct port *port = fabric_port(fabric, id);

	if (port->is_cut == is_cut)
		return;
	port->is_cut = is_cut;
	if (!fabric_is_cluster(fabric) && !port_has_guest(fabric, id) &&
	    port_faces_network(fabric, id)) {
		netdev_refresh(fabric);
	} else {
		port->state = is_cut ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
		port->changes[CHANGE_STATE]++;
	}
	fabric->generation++;
	views_show_port(&service->views, id);
	members_ring_users(&service->members, port_id_device(id));
}

static bool has_no_power(const struct service *service, uint16_t id)
{
	return id && host_is_off(&service->fabric->hosts[host_of_port(service->fabric, id)]);
}

static void settle_link(struct service *service, uint32_t port)
{
	const struct subnet *subnet = service->subnet;
	bool is_cut =
		subnet ? has_no_power(service, subnet_end(subnet, port)->adapter_port) ||
				 has_no_power(service,
					      subnet_end(subnet, subnet_port(subnet, port)->peer)
						      ->adapter_port)
		       : has_no_power(service, (uint16_t)port);

	for_each_fault(record, service)
		is_cut |= timing_of(service, record)->holds_link_down &&
			  link_of(service, record->terms.link) == link_of(service, port);
	if (service->subnet)
		link_cut(&service->management, port, is_cut);
	else
		cut_port(service, (uint16_t)port, is_cut);
}

static void settle_devices(struct service *service)
{
	for (uint32_t index = 0; index < service->fabric->device_end; index++) {
		struct device *device = &service->fabric->devices[index];
		bool is_removed = false;

		for_each_fault(record, service)
			is_removed |= record->terms.kind == INJECT_REMOVE &&
				      record->phase == INJECTION_ACTED &&
				      (record->terms.aim.device == ANY_DEVICE ||
				       record->terms.aim.device == (int32_t)index);
		if (is_removed == device->is_removed)
			continue;
		device->is_removed = is_removed;
		views_update_presence(&service->views, index);
		if (is_removed)
			cm_report_removal(&service->cm, index);
	}
}

/* ---- Hosts ---- */

static bool has_link(const struct service *service, uint32_t port)
{
	if (service->subnet)
		return port < service->subnet->port_end && subnet_port(service->subnet, port)->peer;
	return port - 1 < service->fabric->device_end * MAX_PORTS &&
	       port_id_number((uint16_t)port) <=
		       service->fabric->devices[port_id_device((uint16_t)port)].port_count;
}

static bool names_host(const struct injection *terms, uint32_t host)
{
	return terms->hosts[host / 64] >> host % 64 & 1;
}

/* A cut leaves each of its hosts alone, and a split leaves them together. */
static bool are_separated(struct service *service, uint32_t first, uint32_t second)
{
	for_each_fault(record, service) {
		const struct injection *terms = &record->terms;

		if (record->phase == INJECTION_ACTED && injection_has_hosts(terms->kind) &&
		    (terms->kind == INJECT_SPLIT
			     ? names_host(terms, first) != names_host(terms, second)
			     : names_host(terms, first) || names_host(terms, second)))
			return true;
	}
	return false;
}

static void settle_power(struct service *service, uint32_t host)
{
	struct fabric *fabric = service->fabric;
	struct device_range devices = host_devices(fabric, host);
	bool is_off = false;

	for_each_fault(record, service)
		is_off |= record->phase == INJECTION_ACTED &&
			  record->terms.kind == INJECT_POWER_OFF &&
			  names_host(&record->terms, host);
	if (is_off == host_is_off(&fabric->hosts[host]))
		return;
	fabric->hosts[host].power_changes++;
	for (uint32_t device = devices.first; device_range_has(devices, device); device++) {
		for (uint32_t number = 1; number <= fabric->devices[device].port_count; number++) {
			uint16_t id = port_id(device, number);
			uint32_t port = service->subnet ? fabric_subnet_port(fabric, id) : id;

			if (has_link(service, port))
				settle_link(service, port);
		}
	}
}

static void settle_hosts(struct service *service)
{
	struct fabric *fabric = service->fabric;

	/* No request gets through between the change and this. */
	fabric->debug_flags |= DEBUG_LINK_CUT;
	for (uint32_t host = 0; host < fabric->settings.host_count; host++) {
		uint32_t side = 0;

		while (side < host && are_separated(service, side, host))
			side++;
		fabric->hosts[host].side = side;
		settle_power(service, host);
	}
	fabric->generation++;
}

static void power_on(struct service *service, const struct injection *terms)
{
	for_each_fault(record, service) {
		uint64_t left = 0;

		if (record->phase != INJECTION_ACTED || record->terms.kind != INJECT_POWER_OFF)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(terms->hosts); i++)
			left |= record->terms.hosts[i] &= ~terms->hosts[i];
		if (!left)
			record->phase = INJECTION_FREE;
	}
}

/* Members look again at what waits. */
static void publish(struct service *service)
{
	struct fabric *fabric = service->fabric;
	uint32_t debug_flags = fabric->debug_flags & ~DEBUG_FAULTS;

	for_each_fault(record, service) {
		if (record->phase == INJECTION_IN_FORCE)
			debug_flags |= DEBUG_FLAG_OF(record->terms.kind);
		if ((timing_of(service, record)->holds_link_down && !service->subnet) ||
		    (record->phase == INJECTION_ACTED && injection_has_hosts(record->terms.kind)))
			debug_flags |= DEBUG_LINK_CUT;
	}
	fabric->debug_flags = debug_flags;
	while (fabric->injections.end &&
	       !fabric->injections.records[fabric->injections.end - 1].phase)
		fabric->injections.end--;
	members_ring_all(&service->members);
	fabric->fault_changes++;
	if (service->cluster_doorbell >= 0)
		os_signal(service->cluster_doorbell);
}

/* ---- A fault's life ---- */

static void finish(struct service *service, struct injection_record *record)
{
	bool held_link_down = timing_of(service, record)->holds_link_down;

	record->phase = INJECTION_FREE;
	if (held_link_down)
		settle_link(service, record->terms.link);
	if (record->terms.kind == INJECT_REMOVE)
		settle_devices(service);
	if (injection_has_hosts(record->terms.kind))
		settle_hosts(service);
}

static void post_one_shot(struct injections *injections, const struct injection *terms)
{
	struct injection_record *one_shot =
		&injections->one_shots[injections->one_shot_count % ONE_SHOTS];

	one_shot->terms = *terms;
	one_shot->hits = 0;
	if (terms->kind == INJECT_REMOVE)
		one_shot->terms.aim = (struct party){ .device = terms->aim.device };
	injections->one_shot_count++;
}

static void flap(struct service *service, struct injection_record *record, uint64_t now_ns)
{
	struct timing *timing = timing_of(service, record);

	timing->holds_link_down = !timing->holds_link_down;
	timing->flap_ns =
		record->terms.kind == INJECT_LINK_FLAP ? now_ns + record->terms.value : NEVER;

	/* No request gets through between the port's change and this. */
	service->fabric->debug_flags |= service->subnet ? 0 : DEBUG_LINK_CUT;
	settle_link(service, record->terms.link);
}

static bool ends(const struct service *service, const struct injection *ender,
		 const struct injection_record *record)
{
	uint32_t kind = record->terms.kind;

	if (ender->kind == INJECT_CLEAR || record->phase != INJECTION_ACTED)
		return ender->kind == INJECT_CLEAR;
	if (ender->kind == INJECT_LINK_UP)
		return injection_has_link(kind) &&
		       link_of(service, record->terms.link) == link_of(service, ender->link);
	return kind == ender->kind ||
	       (ender->kind == INJECT_HEAL && (kind == INJECT_CUT || kind == INJECT_SPLIT));
}

/* It ends itself too. */
static void end_others(struct service *service, struct injection_record *ender)
{
	if (ender->terms.kind == INJECT_POWER_ON) {
		ender->phase = INJECTION_FREE;
		power_on(service, &ender->terms);
		settle_hosts(service);
	}
	for_each_fault(record, service)
		if (ends(service, &ender->terms, record))
			finish(service, record);
	if (ender->terms.kind == INJECT_LINK_UP)
		settle_link(service, ender->terms.link);
}

static void start_duration(struct service *service, struct injection_record *record,
			   uint64_t now_ns)
{
	timing_of(service, record)->end_ns =
		record->terms.for_ns ? now_ns + record->terms.for_ns : NEVER;
}

static void act(struct service *service, struct injection_record *record,
		const struct injection *terms, uint64_t now_ns)
{
	if (injection_is_one_shot(terms->kind))
		post_one_shot(&service->fabric->injections, terms);
	if (injection_is_one_shot(terms->kind) && terms->kind != INJECT_REMOVE) {
		if (!injection_has_trigger(terms))
			finish(service, record);
		return;
	}
	injection_note_match(service->fabric, terms);
	record->phase = INJECTION_ACTED;
	start_duration(service, record, now_ns);
	if (terms->kind == INJECT_REMOVE)
		settle_devices(service);
	else if (terms->kind >= INJECT_LINK_UP)
		end_others(service, record);
	else if (injection_has_hosts(terms->kind))
		settle_hosts(service);
	else
		flap(service, record, now_ns);
}

static void begin(struct service *service, struct injection_record *record, uint64_t now_ns)
{
	const struct injection *terms = &record->terms;

	timing_of(service, record)->start_ns = NEVER;
	if (injection_is_act(terms->kind) && !injection_has_trigger(terms)) {
		act(service, record, terms, now_ns);
		return;
	}
	record->phase = INJECTION_IN_FORCE;
	if (terms->kind < INJECT_REMOVE)
		start_duration(service, record, now_ns);
}

uint64_t injector_advance(struct service *service, uint64_t now_ns)
{
	uint64_t next_ns = NEVER;
	bool has_changed = false;

	for_each_fault(record, service) {
		struct timing *timing = timing_of(service, record);

		has_changed |= now_ns >=
			       min_u64(timing->start_ns, min_u64(timing->end_ns, timing->flap_ns));
		if (now_ns >= timing->start_ns)
			begin(service, record, now_ns);
		else if (now_ns >= timing->end_ns)
			finish(service, record);
		else if (now_ns >= timing->flap_ns)
			flap(service, record, now_ns);
		next_ns = min_u64(min_u64(next_ns, timing->start_ns),
				  min_u64(timing->end_ns, timing->flap_ns));
	}
	if (has_changed)
		publish(service);
	return next_ns;
}

int injector_add(struct service *service, const struct injection *terms, uint64_t now_ns)
{
	struct injections *injections = &service->fabric->injections;
	struct injection_record *record = injections->records;
	uint32_t kind = terms->kind;

	if (kind >= INJECTION_KINDS ||
	    (injection_has_link(kind) && !has_link(service, terms->link)) ||
	    (injection_is_one_shot(kind) && terms->value >= EVENT_COUNT) ||
	    (kind == INJECT_LINK_FLAP && terms->value < NS_PER_MS))
		return -EINVAL;

	/* The last place is kept for what ends other faults at once. */
	while (record < injections->records + MAX_INJECTIONS - 1 && record->phase)
		record++;
	if (record == injections->records + MAX_INJECTIONS - 1 &&
	    (kind < INJECT_LINK_UP || terms->after_ns || injection_has_trigger(terms)))
		return -ENOSPC;
	*record = (struct injection_record){ .terms = *terms };
	*timing_of(service, record) = (struct timing){ now_ns + terms->after_ns, NEVER, NEVER };
	record->phase = INJECTION_PENDING;
	mark_raise(&injections->end, (uint32_t)(record - injections->records) + 1);
	injector_advance(service, now_ns);
	return 0;
}

int injector_trigger(struct service *service, uint32_t place, const struct party *party,
		     uint64_t now_ns)
{
	struct injection_record *record =
		&service->fabric->injections.records[place % MAX_INJECTIONS];
	struct injection terms = record->terms;

	if (record->phase != INJECTION_IN_FORCE || !injection_is_act(terms.kind))
		return -ENOENT;
	terms.aim.device = party->device;
	terms.aim.qpn = terms.value == IBV_EVENT_DEVICE_FATAL ? 0 : party->qpn;
	if (terms.kind == INJECT_REMOVE)
		record->terms.aim.device = party->device;
	act(service, record, &terms, now_ns);
	publish(service);
	return 0;
}

/* ---- Runs ---- */

uint32_t injector_begin_run(struct service *service)
{
	struct injector *injector = &service->injector;

	for (uint32_t tries = 0; tries < MAX_RUNS; tries++) {
		uint32_t place = injector->next_run++ % MAX_RUNS;
		struct run *run = &service->fabric->runs[place];

		if (injector->run_holders[place])
			continue;
		injector->run_holders[place] = 1;
		memset(run, 0, sizeof(*run));

		/* A program's environment may name a run of another fabric. */
		run->id = ((uint32_t)os_random() | 1) * MAX_RUNS + place;
		return run->id;
	}
	return 0;
}

void injector_hold_run(struct service *service, uint32_t run)
{
	service->injector.run_holders[run % MAX_RUNS]++;
}

void injector_release_run(struct service *service, uint32_t run)
{
	if (--service->injector.run_holders[run % MAX_RUNS])
		return;
	service->fabric->runs[run % MAX_RUNS].id = 0;
	for_each_fault(record, service)
		if (record->terms.aim.run == run)
			finish(service, record);
	publish(service);
}
