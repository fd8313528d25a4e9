#include "transport/shm/local.h"

const struct transport *local_transport_for(const struct fabric *fabric, enum ibv_qp_type type)
{
	static const struct transport *const transports[] = {
		[IBV_QPT_RC] = &local_connected, [IBV_QPT_UC] = &local_connected,
		[IBV_QPT_UD] = &local_datagram,	 [IBV_QPT_RAW_PACKET] = &local_raw,
		[IBV_QPT_XRC_SEND] = &local_xrc, [IBV_QPT_XRC_RECV] = &local_xrc,
	};

	if (type == QPT_DCI || type == QPT_DCT)
		return type == QPT_DCI ? &local_dc : &qp_sends_nothing;
	return link_has_qp_type(fabric_link(fabric), type) ? transports[type] : NULL;
}
