#include "abi/counters.h"

const char *counter_name(enum counter counter)
{
	static const char *const names[COUNTERS] = {
		[COUNT_MALFORMED] = "malformed_packets",
		[COUNT_BAD_CRC] = "crc_errors",
		[COUNT_BAD_SOURCE] = "wrong_address_packets",
		[COUNT_BAD_PKEY] = "pkey_violations",
		[COUNT_NO_QP] = "no_qp_packets",
		[COUNT_STALE] = "stale_responses",
		[COUNT_DUPLICATE] = "duplicate_request",
		[COUNT_OUT_OF_SEQUENCE] = "out_of_sequence",
		[COUNT_REFUSED] = "refused_requests",
		[COUNT_SEQUENCE_NAK] = "packet_seq_err",
		[COUNT_RNR_NAK] = "rnr_naks",
		[COUNT_TIMEOUT] = "local_ack_timeout_err",
		[COUNT_RESENT] = "retransmitted_packets",
		[COUNT_SEND_FAILURE] = "send_failures",
		[COUNT_FORWARDED] = "forwarded_packets",
		[COUNT_CM_DROP] = "cm_drops",
		[COUNT_CNP] = "rp_cnp_handled",
	};

	return names[counter];
}
