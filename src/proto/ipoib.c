#include "proto/ipoib.h"

#include "proto/fields.h"

union ibv_gid ipoib_group(union ibv_gid ip, uint16_t pkey)
{
	bool is_ipv4 = gid_is_ipv4(&ip);

	if (is_ipv4)
		field_put(ip.raw, gid_is_multicast(&ip) ? FIELD(80, 20) : FIELD(80, 16), 0);
	field_put(ip.raw, FIELD(0, 32), is_ipv4 ? 0xff12401b : 0xff12601b);
	field_put(ip.raw, FIELD(32, 16), pkey | 0x8000U);
	return ip;
}
