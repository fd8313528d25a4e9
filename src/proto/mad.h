/* Management datagrams: their headers (IBTA 13.4, 13.6, 14.2.1, 15.2.1), and what they ask. */
#pragma once

#include "proto/bth.h"
#include "proto/fields.h"

#define MAD_BYTES 256
#define MAD_HEADER_BYTES 24

enum mad_field {
	MAD_BASE_VERSION = FIELD(0, 8),
	MAD_CLASS = FIELD(8, 8),
	MAD_CLASS_VERSION = FIELD(16, 8),
	MAD_IS_RESPONSE = FIELD(24, 1),
	MAD_METHOD = FIELD(24, 8),
	MAD_STATUS = FIELD(33, 15),
	MAD_TID = FIELD(64, 64),
	MAD_TID_AGENT = FIELD(64, 32),
	MAD_TID_OWN = FIELD(96, 32),
	MAD_ATTRIBUTE = FIELD(128, 16),
	MAD_MODIFIER = FIELD(160, 32),

	SMP_IS_RETURNING = FIELD(32, 1),
	SMP_HOP_POINTER = FIELD(48, 8),
	SMP_HOP_COUNT = FIELD(56, 8),
	SMP_M_KEY = FIELD(192, 64),
	SMP_DR_SLID = FIELD(256, 16),
	SMP_DR_DLID = FIELD(272, 16),

	RMPP_VERSION = FIELD(192, 8),
	RMPP_TYPE = FIELD(200, 8),
	RMPP_RESPONSE_TIME = FIELD(208, 5),
	RMPP_IS_LAST = FIELD(213, 1),
	RMPP_IS_FIRST = FIELD(214, 1),
	RMPP_IS_ACTIVE = FIELD(215, 1),
	RMPP_STATUS = FIELD(216, 8),
	RMPP_SEGMENT = FIELD(224, 32),
	RMPP_LENGTH = FIELD(256, 32), /* in an ACK, the end of the new window */

	VENDOR_OUI = FIELD(296, 24),
	SA_RECORD_WORDS = FIELD(352, 16),
	SA_COMPONENTS = FIELD(384, 64),
};

/* Where things start, in bytes. */
enum {
	RMPP_PAYLOAD = 36,
	SA_DATA = 56,
	SMP_DATA = 64,
	PMA_DATA = 64,
	SMP_PATH = 128,
	SMP_RETURN_PATH = 192,
};

#define SMP_DATA_BYTES 64
#define SA_VERSION 2

enum mad_class {
	CLASS_SMP = 0x01,
	CLASS_SA = 0x03,
	CLASS_PERFORMANCE = 0x04,
	CLASS_DEVICE = 0x06,
	CLASS_CM = 0x07,
	CLASS_DEVICE_ADMINISTRATION = 0x10,
	CLASS_BOOT = 0x12,
	CLASS_FIRST_WITH_OUI = 0x30,
	CLASS_LAST_WITH_OUI = 0x4f,
	CLASS_SMP_DIRECTED = 0x81,
};

enum mad_method {
	METHOD_GET = 0x01,
	METHOD_SET = 0x02,
	METHOD_SEND = 0x03,
	METHOD_TRAP = 0x05,
	METHOD_TRAP_REPRESS = 0x07,
	METHOD_GET_TABLE = 0x12,
	METHOD_DELETE = 0x15,
};

enum mad_status {
	STATUS_BAD_VERSION = 0x04,
	STATUS_BAD_ATTRIBUTE = 0x0c,
	STATUS_BAD_VALUE = 0x1c,
	STATUS_SA_NO_RESOURCES = 0x100,
	STATUS_SA_INVALID = 0x200,
	STATUS_SA_NO_RECORDS = 0x300,
	STATUS_SA_TOO_MANY_RECORDS = 0x400,
	STATUS_SA_TOO_FEW_COMPONENTS = 0x600,
};

enum mad_attribute {
	ATTRIBUTE_CLASS_PORT_INFO = 0x01,
	ATTRIBUTE_NOTICE = 0x02,

	SMP_NODE_DESCRIPTION = 0x10,
	SMP_NODE_INFO = 0x11,
	SMP_SWITCH_INFO = 0x12,
	SMP_GUID_INFO = 0x14,
	SMP_PORT_INFO = 0x15,
	SMP_PKEY_TABLE = 0x16,
	SMP_SL_TO_VL = 0x17,
	SMP_VL_ARBITRATION = 0x18,
	SMP_UNICAST_TABLE = 0x19,
	SMP_MULTICAST_TABLE = 0x1b,
	SMP_SM_INFO = 0x20,
	SMP_FDR10_INFO = 0xff90, /* Mellanox's ExtendedPortInfo */

	PMA_COUNTERS = 0x12,
	PMA_WIDE_COUNTERS = 0x1d,

	SA_NODE_RECORD = 0x11,
	SA_PATH_RECORD = 0x35,
	SA_MEMBER_RECORD = 0x38,
};

static inline bool mad_is_smp(const uint8_t *mad)
{
	return (field_get(mad, MAD_CLASS) | 0x80) == CLASS_SMP_DIRECTED;
}

static inline bool mad_is_response(const uint8_t *mad)
{
	return field_get(mad, MAD_IS_RESPONSE) || field_get(mad, MAD_METHOD) == METHOD_TRAP_REPRESS;
}

static inline bool mad_is_get_or_set(const uint8_t *mad)
{
	return field_get(mad, MAD_METHOD) == METHOD_GET || field_get(mad, MAD_METHOD) == METHOD_SET;
}

static inline bool mad_class_has_oui(uint32_t class)
{
	return class >= CLASS_FIRST_WITH_OUI && class <= CLASS_LAST_WITH_OUI;
}

/* The bytes that every segment of a long message starts with, or 0 if the class has no RMPP. */
static inline uint32_t mad_segment_header_bytes(uint32_t class)
{
	if (class == CLASS_DEVICE || class == CLASS_DEVICE_ADMINISTRATION || class == CLASS_BOOT)
		return 64;
	return class == CLASS_SA ? SA_DATA : mad_class_has_oui(class) ? 40 : 0;
}

static inline bool mad_is_segment(const uint8_t *mad)
{
	return mad_segment_header_bytes(field_get(mad, MAD_CLASS)) &&
	       field_get(mad, RMPP_IS_ACTIVE);
}

static inline void mad_begin(uint8_t mad[MAD_BYTES], enum mad_class class, enum mad_method method,
			     enum mad_attribute attribute)
{
	memset(mad, 0, MAD_BYTES);
	field_put(mad, MAD_BASE_VERSION, 1);
	field_put(mad, MAD_CLASS, class);
	field_put(mad, MAD_CLASS_VERSION, class == CLASS_SA ? SA_VERSION : 1);
	field_put(mad, MAD_METHOD, method);
	field_put(mad, MAD_ATTRIBUTE, attribute);
}

/* Makes a request into its response. */
static inline void mad_turn(uint8_t *mad, uint32_t status)
{
	if (field_get(mad, MAD_METHOD) == METHOD_SET)
		field_put(mad, MAD_METHOD, METHOD_GET);
	field_put(mad, MAD_IS_RESPONSE, 1);
	field_put(mad, MAD_STATUS, status);
	field_put(mad, SMP_IS_RETURNING, field_get(mad, MAD_CLASS) == CLASS_SMP_DIRECTED);
}
