/* The ICMP error for a packet whose next hop does not answer (RFC 792, RFC 4443). */
#pragma once

#include "proto/frame.h"

#define ICMP_ERROR_BYTES 176

/* Writes it from its IP header on, and returns its length; 0 for a packet that is to get none. */
uint32_t icmp_unreachable(const struct frame *frame, const uint8_t *bytes, uint32_t length,
			  uint8_t error[ICMP_ERROR_BYTES]);
