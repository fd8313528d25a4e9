/* What a port counts of the packets that were not simply delivered. */
#pragma once

/* Each with the name that sysfs, `rdma statistic` and `softhca status` show. */
#define COUNTER_LIST(X)                         \
	X(MALFORMED, "malformed_packets")       \
	X(BAD_CRC, "crc_errors")                \
	X(BAD_SOURCE, "wrong_address_packets")  \
	X(BAD_PKEY, "pkey_violations")          \
	X(NO_QP, "no_qp_packets")               \
	X(STALE, "stale_responses")             \
	X(DUPLICATE, "duplicate_request")       \
	X(OUT_OF_SEQUENCE, "out_of_sequence")   \
	X(REFUSED, "refused_requests")          \
	X(SEQUENCE_NAK, "packet_seq_err")       \
	X(RNR_NAK, "rnr_naks")                  \
	X(TIMEOUT, "local_ack_timeout_err")     \
	X(RESENT, "retransmitted_packets")      \
	X(SEND_FAILURE, "send_failures")        \
	X(FORWARDED, "forwarded_packets")       \
	X(CM_DROP, "cm_drops")                  \
	X(CNP, "rp_cnp_handled")                \
	X(CNP_IGNORED, "rp_cnp_ignored")        \
	X(MARKED, "np_ecn_marked_roce_packets") \
	X(CNP_SENT, "np_cnp_sent")

#define COUNTER_ID(id, name) COUNT_##id,

enum counter { COUNTER_LIST(COUNTER_ID) COUNTERS };

/* As `softhca status` and hw_counters have it. */
const char *counter_name(enum counter counter);
