#include "proto/sa.h"

void sa_ask_path(uint8_t mad[MAD_BYTES], const union ibv_gid *sgid, const union ibv_gid *dgid,
		 uint16_t pkey, uint64_t service_id)
{
	uint8_t *record = mad + SA_DATA;

	mad_begin(mad, CLASS_SA, METHOD_GET, SA_PATH_RECORD);
	field_put(mad, SA_COMPONENTS,
		  PATH_HAS_DGID | PATH_HAS_SGID | PATH_HAS_REVERSIBLE | PATH_HAS_COUNT |
			  (pkey ? PATH_HAS_PKEY : 0) | (service_id ? PATH_HAS_SERVICE_ID : 0));
	field_put(record, PATH_SERVICE_ID, service_id);
	memcpy(record + PATH_DGID, dgid, sizeof(*dgid));
	memcpy(record + PATH_SGID, sgid, sizeof(*sgid));
	field_put(record, PATH_IS_REVERSIBLE, 1);
	field_put(record, PATH_COUNT, 1);
	field_put(record, PATH_PKEY, pkey);
}

void sa_ask_membership(uint8_t mad[MAD_BYTES], enum mad_method method, const union ibv_gid *mgid,
		       const union ibv_gid *port_gid)
{
	uint8_t *record = mad + SA_DATA;

	mad_begin(mad, CLASS_SA, method, SA_MEMBER_RECORD);
	field_put(mad, SA_COMPONENTS,
		  MEMBER_HAS_MGID | MEMBER_HAS_PORT_GID | MEMBER_HAS_JOIN_STATE);
	memcpy(record + MEMBER_MGID, mgid, sizeof(*mgid));
	memcpy(record + MEMBER_PORT_GID, port_gid, sizeof(*port_gid));
	field_put(record, MEMBER_JOIN_STATE, JOIN_FULL);
}

void sa_allow_creation(uint8_t mad[MAD_BYTES], uint32_t qkey, uint16_t pkey, const uint8_t *model)
{
	uint64_t components = field_get64(mad, SA_COMPONENTS) | MEMBER_HAS_QKEY | MEMBER_HAS_PKEY |
			      MEMBER_HAS_SL | MEMBER_HAS_FLOW_LABEL | MEMBER_HAS_TRAFFIC_CLASS;
	uint8_t *record = mad + SA_DATA;

	field_put(record, MEMBER_QKEY, qkey);
	field_put(record, MEMBER_PKEY, pkey);
	if (model) {
		components |= MEMBER_HAS_MTU_SELECTOR | MEMBER_HAS_MTU | MEMBER_HAS_RATE_SELECTOR |
			      MEMBER_HAS_RATE;
		put_exactly(record, MEMBER_MTU, field_get(model, MEMBER_MTU));
		put_exactly(record, MEMBER_RATE, field_get(model, MEMBER_RATE));
		field_copy(record, model, MEMBER_SL);
	}
	field_put(mad, SA_COMPONENTS, components);
}
