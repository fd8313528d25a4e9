#include "hca/address.h"

#include "proto/ip.h"

#include <netinet/ip.h>

#define FLOW_LABEL_MASK 0xfffffU
#define MAX_SERVICE_LEVEL 15

/* UDP header, base and datagram transport headers, and ICRC. */
#define DATAGRAM_OVERHEAD_BYTES (UDP_HEADER_BYTES + 12 + 8 + 4)

int address_resolve(const struct context *context, const struct ibv_ah_attr *attr,
		    struct address *address)
{
	const struct port *port = context_port(context, attr->port_num);
	uint8_t index = attr->grh.sgid_index;

	if (!port)
		return refuse_as(-EINVAL);
	if (!attr->is_global && !context->session->subnet)
		return refuse(-EINVAL, "a RoCE address needs a GRH: is_global is 0, and must be 1, "
				       "with grh.dgid set");
	if (attr->sl > MAX_SERVICE_LEVEL)
		return refuse(-EINVAL, "sl is %u, above %u", attr->sl, MAX_SERVICE_LEVEL);
	*address = (struct address){ .lacks_grh = !attr->is_global };
	if (context->session->subnet) {
		address->dlid = attr->dlid;
		address->sl = attr->sl;
		address->path_bits = attr->src_path_bits;
	}
	if (address->lacks_grh)
		return 0;
	if (index >= fabric_link(context->session->fabric)->gid_count)
		return refuse(-EINVAL, "sgid_index is %u, but the GID table has %u entries", index,
			      fabric_link(context->session->fabric)->gid_count);
	if (gid_is_empty(&port->gids[index].gid))
		return refuse(-ENODATA, "sgid_index %u is an empty entry of the GID table", index);
	if (gid_is_empty(&attr->grh.dgid) && !context->session->subnet)
		return refuse(-EINVAL, "the destination GID is all zeros");

	address->sgid = port->gids[index].gid;
	address->dgid = attr->grh.dgid;
	address->flow_label = attr->grh.flow_label & FLOW_LABEL_MASK;
	address->hop_limit = attr->grh.hop_limit;
	address->traffic_class = attr->grh.traffic_class;
	return 0;
}

void address_write_grh(struct session *session, const struct address *address,
		       uint32_t payload_bytes, bool has_immediate, uint8_t grh[GRH_BYTES])
{
	uint16_t udp_bytes = (uint16_t)(DATAGRAM_OVERHEAD_BYTES + (has_immediate ? 4U : 0U) +
					align_up(payload_bytes, 4));

	if (session->subnet) {
		ip_put_version_6(grh, address, NEXT_HEADER_INFINIBAND,
				 udp_bytes - UDP_HEADER_BYTES);
	} else if (!gid_is_ipv4(&address->sgid) || !gid_is_ipv4(&address->dgid)) {
		ip_put_version_6(grh, address, IPPROTO_UDP, udp_bytes);
	} else {
		memset(grh, 0, GRH_BYTES - IPV4_HEADER_BYTES);
		ip_put_version_4(grh + GRH_BYTES - IPV4_HEADER_BYTES, address, IPPROTO_UDP,
				 udp_bytes);
	}
}

/* Gives the header's own view: the sender is `sgid`. */
static int read_grh(const struct ibv_grh *grh, struct address *address)
{
	struct ibv_grh header;
	struct iphdr ipv4;

	memcpy(&header, grh, sizeof(header));
	memcpy(&ipv4, (const char *)grh + GRH_BYTES - sizeof(ipv4), sizeof(ipv4));

	uint32_t first_word = be32toh(header.version_tclass_flow);

	if (first_word >> 28 == 6)
		*address = (struct address){ header.sgid, header.dgid, first_word & FLOW_LABEL_MASK,
					     header.hop_limit, (uint8_t)(first_word >> 20) };
	else if (ipv4.version == 4)
		*address = (struct address){ gid_from_ipv4(ipv4.saddr), gid_from_ipv4(ipv4.daddr),
					     0, ipv4.ttl, ipv4.tos };
	else
		return refuse(-EPROTONOSUPPORT, "the GRH holds neither an IPv4 nor an IPv6 header");
	return 0;
}

int address_from_completion(const struct context *context, uint8_t port_number,
			    const struct ibv_wc *wc, const struct ibv_grh *grh,
			    struct ibv_ah_attr *attr)
{
	const struct port *port = context_port(context, port_number);
	struct address arrival;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid,
				      .sl = wc->sl,
				      .src_path_bits = wc->dlid_path_bits,
				      .port_num = port_number };
	if (!port)
		return refuse_as(-EINVAL);
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;

	int ret = read_grh(grh, &arrival);

	if (ret)
		return ret;

	int index = port_find_gid(port, &arrival.dgid);

	if (index < 0)
		return refuse(-EINVAL, "the datagram was not addressed to a GID of port %u",
			      port_number);
	attr->is_global = 1;
	attr->grh = (struct ibv_global_route){ .dgid = arrival.sgid,
					       .flow_label = arrival.flow_label,
					       .sgid_index = (uint8_t)index,
					       .hop_limit = arrival.hop_limit,
					       .traffic_class = arrival.traffic_class };
	return 0;
}

int ah_init(struct ah *ah, struct pd *pd, const struct ibv_ah_attr *attr)
{
	struct context *context = pd->object.context;
	int ret = context_enter(context);

	if (!ret && !link_has_qp_type(fabric_link(context->session->fabric), IBV_QPT_UD))
		ret = refuse(-EOPNOTSUPP, "%s has no address handles",
			     fabric_link(context->session->fabric)->name);
	if (ret || (ret = address_resolve(context, attr, &ah->address)) ||
	    (ret = object_init(&ah->object, context, RESOURCE_AH)))
		return ret;
	ah->pd = pd;
	object_count_users(&pd->object, 1);
	return 0;
}

void ah_fini(struct ah *ah)
{
	object_count_users(&ah->pd->object, -1);
	object_fini(&ah->object);
}
