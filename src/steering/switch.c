#include "steering/switch.h"

static uint64_t mac_number(const uint8_t *mac)
{
	uint32_t first;
	uint16_t last;

	memcpy(&first, mac, sizeof(first));
	memcpy(&last, mac + sizeof(first), sizeof(last));
	return (uint64_t)first << 32 | (uint64_t)last << 16;
}

/* The address's entry, or else the one that it would replace. */
static _Atomic uint64_t *find_entry(struct session *session, uint64_t mac)
{
	uint64_t hash = (mac >> 16) * 0x9e3779b97f4a7c15 >> 32;
	_Atomic uint64_t *set = session->fabric->steering.learned[(hash >> 8) % LEARNED_SETS];
	_Atomic uint64_t *spare = &set[hash % LEARNED_WAYS];

	for (unsigned way = 0; way < LEARNED_WAYS; way++) {
		uint64_t entry = load_relaxed(&set[way]);

		if ((entry ^ mac) <= UINT16_MAX)
			return &set[way];
		spare = entry ? spare : &set[way];
	}
	return spare;
}

static void learn(struct session *session, struct switch_link *link, uint16_t port,
		  const uint8_t *source)
{
	uint64_t mac = mac_number(source);
	_Atomic uint64_t *entry = find_entry(session, mac);

	if (load_relaxed(entry) == (mac | port) || !mac || mac_is_multicast(source))
		return;
	store_relaxed(&session->member->has_taught, true);
	link->taught_port = port;
	store_relaxed(entry, mac | port);
	session->fabric->steering.lessons++;
}

/* Returns the port behind which the address is, or 0 if the frame must go to all. */
static uint16_t locate(struct session *session, const uint8_t *destination)
{
	uint64_t mac = mac_number(destination), entry = load_relaxed(find_entry(session, mac));
	/* A port's own address ends in its ID, unless it is a network interface's. */
	uint16_t ids[] = { fabric_is_cluster(session->fabric) ? cluster_port_of_mac(destination)
							      : destination[MAC_BYTES - 1] % 128,
			   port_id(0, 1) };

	if (!mac || mac_is_multicast(destination))
		return 0;
	if ((entry ^ mac) <= UINT16_MAX)
		return (uint16_t)entry;
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i] && mac_number(fabric_port(session->fabric, ids[i])->mac) == mac)
			return ids[i];
	return 0;
}

static uint64_t bit_if_reached(struct session *session, uint16_t from, uint16_t port)
{
	return fabric_port(session->fabric, port)->state == IBV_PORT_ACTIVE &&
			       switch_first_port(port) == switch_first_port(from) &&
			       !ports_are_split(session->fabric, from, port)
		       ? port_bit(port)
		       : 0;
}

/* A flood reaches the sender's own port too, as an adapter's loopback would have it. */
uint64_t switch_find_ports(struct session *session, uint16_t from, const union frame_key *key,
			   uint64_t barred)
{
	uint16_t known = locate(session, key->layers[OUTER].dst_mac);
	uint64_t ports = 0;
	struct device_range devices = { port_id_device(switch_first_port(from)), MAX_DEVICES };

	if (!bit_if_reached(session, from, from))
		return 0;
	if (known && !(port_bit(known) & barred))
		return bit_if_reached(session, from, known);
	for (uint32_t device = devices.first;
	     device_range_has(devices, device) && device < session->fabric->device_end; device++)
		for (uint32_t number = 1; number <= session->fabric->devices[device].port_count;
		     number++)
			ports |= bit_if_reached(session, from, port_id(device, number));
	return ports & ~barred;
}

NOINLINE void switch_ask(struct session *session, struct switch_link *link, uint16_t from,
			 const union frame_key *key)
{
	link->generation = switch_generation(session);
	memcpy(link->addresses, key->words, sizeof(link->addresses));
	learn(session, link, from, key->layers[OUTER].src_mac);
	link->ports = switch_find_ports(session, from, key, 0);
}

void switch_leave(struct session *session, struct switch_link *link)
{
	if (link->taught_port)
		steering_unlearn(&session->fabric->steering, link->taught_port);
}
