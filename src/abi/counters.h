/* What a port counts of the packets that were not simply delivered. */
#pragma once

enum counter {
	COUNT_MALFORMED,
	COUNT_BAD_CRC,
	COUNT_BAD_SOURCE,
	COUNT_BAD_PKEY,
	COUNT_NO_QP,
	COUNT_STALE,
	COUNT_DUPLICATE,
	COUNT_OUT_OF_SEQUENCE,
	COUNT_REFUSED,
	COUNT_SEQUENCE_NAK,
	COUNT_RNR_NAK,
	COUNT_TIMEOUT,
	COUNT_RESENT,
	COUNT_SEND_FAILURE,
	COUNT_FORWARDED,
	COUNT_CM_DROP,
	COUNT_CNP,
	COUNTERS
};

/* As `softhca status` and hw_counters have it. */
const char *counter_name(enum counter counter);
