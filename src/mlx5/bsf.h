/* The byte stream format, by which a UMR describes a key's signature. */
#pragma once

#include "abi/records.h"

#define BSF_BYTES 64

/* Fills in the signature's part of a zeroed layout. Returns false, with the reason, if it cannot.
 */
bool bsf_read(const uint8_t *bsf, struct key_layout *layout);
