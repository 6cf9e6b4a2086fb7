/* From devargs to a DPDK port. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Needs no EAL. */
bool nv_device_is_pci(const char *devargs);

/* Finds the port, probing its device if the EAL has not; `*probed` says whether this did. */
bool nv_device_find(const char *devargs, uint16_t *port_id, bool *probed, struct nv_error *error);
