/* The filters that interface ports with `offload` run in the kernel; see offload.c. */
#pragma once

#include "runtime/runtime.h"

/* Loads them. nv_offload_rules() attaches them. */
bool nv_load_kernel_filters(struct nv_pipeline *pipeline, struct nv_error *error);
void nv_free_kernel_filters(struct nv_pipeline *pipeline);

/* Asks the kernel for a port's counts. Any thread may. */
void nv_read_kernel_drops(const struct nv_port_slot *slot);

/* Visits them as last read, under the names that the NetPE's own drops have. */
void nv_visit_kernel_drops(const struct nv_port_slot *slot, nv_drop_visitor *visit, void *context);
