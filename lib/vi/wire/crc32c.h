#pragma once

#include <stddef.h>
#include <stdint.h>

/* The CRC of iSCSI and SCTP (RFC 3720), for which processors have an instruction. */
uint32_t nv_crc32c(const void *bytes, size_t size);

/* The same without the instruction. */
uint32_t nv_crc32c_by_table(const void *bytes, size_t size);
