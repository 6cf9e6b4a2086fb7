/* tcpdump expressions: libpcap compiles them to classic BPF, which becomes NetIL. */
#pragma once

#include "lang/netil/module.h"

#include <pcap/pcap.h>

/*
 * Each fills an initialised module with a NetPE that has the ports `in` and `out` and drops what
 * does not match as `no_match`. The caller frees the module either way.
 */

/* `source` is the capture that the packets come from, or NULL for Ethernet. */
bool cbpf_compile(const char *expression, pcap_t *source, struct netil_module *module,
                  struct nv_error *error);

bool cbpf_translate(const struct bpf_program *filter, struct netil_module *module,
                    struct nv_error *error);
