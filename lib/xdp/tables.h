/* The coprocessors that are one exact-match table, for the init handler and for the kernel. */
#pragma once

#include "graph/graph.h"
#include "interp/machine.h"

enum xdp_table_action {
    XDP_TABLE_FIND,
    XDP_TABLE_PUT,
    XDP_TABLE_REMOVE,
    XDP_TABLE_CLEAR,
};

struct xdp_table_call {
    enum xdp_table_action action;
    uint32_t key_words, value_words;
    uint32_t key, value, status; /* registers */
    bool keeps_value;            /* on a miss, instead of zeroing it */
    uint32_t largest_first_word; /* of a key that is put; a larger one is a fault */
};

bool xdp_is_table(const struct nv_coprocessor *coprocessor);
struct xdp_table_call xdp_table_call_of(const struct nv_node *node, const struct ir_site *site);

/* Two of a program's names can stand for one coprocessor. Gives the first one's number. */
uint32_t xdp_first_use(const struct nv_node *node, uint32_t number);

/* What a NetPE has when its init handler has run. All zeros is nothing yet. */
struct xdp_start {
    const struct nv_machine *machine;
    struct nv_machine own;
    json_t *tables[NETIL_MAX_COPROCESSORS]; /* a string of bytes for each key of bytes */
};

/* Runs the init handler here and now, with no DPDK; or leaves it out. */
bool xdp_start_anew(struct xdp_start *start, const struct nv_node *node, bool runs_init,
                    struct nv_error *error);
void xdp_start_free(struct xdp_start *start);

/* Appends each entry of a table: its key, then its value. */
void xdp_list_entries(const struct xdp_start *start, const struct nv_node *node, uint32_t number,
                      nv_buffer *rows);
