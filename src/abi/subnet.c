#include "abi/subnet.h"

#include "util/mapping.h"

#include <sys/stat.h>

struct subnet *subnet_map(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? NULL : mapping_create_shared(fd, 0, (size_t)status.st_size);
}

uint8_t subnet_path_bits(const struct subnet *subnet, uint32_t port, uint32_t lid)
{
	return (uint8_t)(lid % (1U << subnet_get(subnet, port, PORT_LMC)));
}

uint32_t subnet_lid(const struct subnet *subnet, uint32_t port, uint32_t path_bits)
{
	return subnet_get(subnet, port, PORT_LID) | subnet_path_bits(subnet, port, path_bits);
}

struct range subnet_lids(const struct subnet *subnet, uint32_t port)
{
	uint64_t lid = subnet_get(subnet, port, PORT_LID);
	uint64_t count = 1U << subnet_get(subnet, port, PORT_LMC);

	return lid ? (struct range){ max_u64(align_down(lid, count), 1),
				     align_down(lid, count) + count }
		   : (struct range){ 0 };
}

bool subnet_has_lid(const struct subnet *subnet, uint32_t port, uint32_t lid)
{
	uint32_t own = subnet_get(subnet, port, PORT_LID);

	return own && !((own ^ lid) >> subnet_get(subnet, port, PORT_LMC));
}

uint16_t subnet_pkey(const struct subnet *subnet, uint32_t port, uint32_t index)
{
	return index < PKEY_TABLE_SIZE ? be16toh(subnet_end(subnet, port)->pkeys[index]) : 0;
}

union ibv_gid subnet_gid(const struct subnet *subnet, uint32_t port, uint32_t index)
{
	__be64 guid = index < GUID_TABLE_SIZE ? subnet_end(subnet, port)->guids[index] : 0;
	uint64_t prefix = field_get64(subnet_port(subnet, port)->info, PORT_GID_PREFIX);

	return (union ibv_gid){ .global = { guid ? htobe64(prefix) : 0, guid } };
}

int subnet_find_gid(const struct subnet *subnet, uint32_t port, const union ibv_gid *gid)
{
	const struct subnet_end *end = subnet_end(subnet, port);
	uint64_t prefix = be64toh(gid->global.subnet_prefix);

	for (int i = 0; gid->global.interface_id && i < GUID_TABLE_SIZE; i++)
		if (end->guids[i] == gid->global.interface_id &&
		    (prefix == DEFAULT_GID_PREFIX ||
		     prefix == field_get64(subnet_port(subnet, port)->info, PORT_GID_PREFIX)))
			return i;
	return -1;
}

int subnet_match_pkey(const struct subnet *subnet, uint32_t port, uint32_t pkey)
{
	int index = subnet_find_partition(subnet, port, pkey);

	return index >= 0 && pkeys_match(pkey, subnet_pkey(subnet, port, (uint32_t)index)) ? index
											   : -1;
}

int subnet_find_partition(const struct subnet *subnet, uint32_t port, uint32_t pkey)
{
	int limited = -1;

	for (int i = 0; i < PKEY_TABLE_SIZE; i++) {
		uint16_t own = subnet_pkey(subnet, port, (uint32_t)i);

		if (!pkeys_match(own, pkey | PKEY_FULL_MEMBER))
			continue;
		if (own & PKEY_FULL_MEMBER)
			return i;
		limited = i;
	}
	return limited;
}

void subnet_describe_port(const struct subnet *subnet, uint32_t port, uint8_t *info)
{
	const struct subnet_end *end = subnet_end(subnet, port);

	memcpy(info, subnet_port(subnet, port)->info, PORT_INFO_BYTES);
	field_put_count(info, PORT_M_KEY_VIOLATIONS, end->violations[VIOLATION_M_KEY]);
	field_put_count(info, PORT_P_KEY_VIOLATIONS, end->violations[VIOLATION_P_KEY]);
	field_put_count(info, PORT_Q_KEY_VIOLATIONS, end->violations[VIOLATION_Q_KEY]);
}

bool subnet_report(struct fabric *fabric, struct subnet *subnet, const struct violation *violation)
{
	struct subnet_end *end = subnet_end(subnet, violation->port);
	struct port *port = fabric_port(fabric, end->adapter_port);

	end->violations[violation->kind]++;
	if (end->adapter_port)
		(*(violation->kind == VIOLATION_P_KEY ? &port->counters[COUNT_BAD_PKEY]
						      : &port->qkey_violations))++;
	if (atomic_exchange(&end->is_trapping[violation->kind], true))
		return false;

	struct violation *slot = &subnet->violations[subnet->violation_count++ % VIOLATION_SLOTS];

	if (load_acquire(&slot->port)) {
		end->is_trapping[violation->kind] = false;
		return true;
	}
	memcpy(&slot->kind, &violation->kind, sizeof(*slot) - offsetof(struct violation, kind));
	store_release(&slot->port, violation->port);
	return true;
}

uint32_t subnet_address(const struct fabric *fabric, const struct subnet *subnet, uint32_t port)
{
	/* In a topology, 127.0.0.1 must stay free to mean whichever host listens. */
	uint32_t host =
		subnet_node_of(subnet, port)->ordinal + (fabric->settings.topology ? 256 : 0);

	return 127U << 24 | host << 8 | subnet_port(subnet, port)->number;
}

const char *port_state_name(uint32_t state)
{
	static const char *const names[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };

	return names[state % ARRAY_SIZE(names)];
}
