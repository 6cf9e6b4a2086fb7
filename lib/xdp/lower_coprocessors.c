/* Which coprocessors have a stand-in, and the exact-match and prefix tables as maps. */
#include "builtin.h"
#include "common/table_state.h"
#include "xdp/lowering.h"
#include "xdp/routes.h"

#include <errno.h>
#include <stdio.h>

enum {
    WORD = sizeof(uint32_t),
    SPARE_ROUTES = 1 << 16, /* for whoever adds to the map; they take no memory until then */
};

xdp_value xdp_site_register(struct xdp_lowering *lowering, uint32_t number) {
    return xdp_value_of(lowering, lowering->insn->target + number);
}

void xdp_set_register(struct xdp_lowering *lowering, uint32_t number, xdp_value value) {
    if (lowering->program->sites.items[lowering->insn->immediate].writes >> number & 1)
        xdp_set(lowering->steps, xdp_site_register(lowering, number), value);
}

void xdp_give_words(struct xdp_lowering *lowering, uint32_t address, uint32_t first,
                    uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        xdp_store_scratch(lowering->steps, address + i * WORD,
                          xdp_site_register(lowering, first + i));
}

void xdp_take_words(struct xdp_lowering *lowering, uint32_t address, uint32_t first,
                    uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        xdp_set_register(lowering, first + i,
                         xdp_load_scratch(lowering->steps, address + i * WORD));
}

void xdp_clear_registers(struct xdp_lowering *lowering, uint32_t first, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        xdp_set_register(lowering, first + i, xdp_number(0));
}

/*
 * An object file cannot hold a map's entries, so the first packet puts them there. CPUs may do so
 * side by side: each says only that all rows before its own are in.
 */
static void fill_map(struct xdp_lowering *lowering, uint32_t map, nv_buffer *rows,
                     uint32_t key_words, uint32_t value_words) {
    struct xdp_steps *steps = lowering->steps;
    struct xdp_object *object = steps->object;
    object->failed |= rows->failed;
    if (!rows->count)
        return;
    uint32_t entries = XDP_FIRST_GLOBAL +
                       xdp_add_global(object, XDP_OWN "entries", rows->items, rows->count, true);
    uint32_t progress =
        XDP_FIRST_GLOBAL + xdp_add_global(object, XDP_OWN "filled", NULL, WORD, false);
    xdp_place again = xdp_new_label(steps);
    xdp_place done = xdp_new_label(steps);
    xdp_place_label(steps, again);
    xdp_value at = xdp_load(steps, progress, xdp_number(0), WORD);
    xdp_jump_if(steps, at, IR_GE, xdp_number(rows->count), done);
    xdp_move(steps, XDP_SCRATCH, xdp_number(XDP_KEY), entries, at, xdp_number(key_words * WORD));
    xdp_store_scratch(steps, XDP_VALUE, xdp_number(0));
    xdp_move(steps, XDP_SCRATCH, xdp_number(XDP_VALUE), entries,
             xdp_with(steps, IR_ADD, at, key_words * WORD), xdp_number(value_words * WORD));
    xdp_value status = xdp_result_of(
        steps, (struct xdp_step){XDP_STEP_PUT, .a = xdp_number(BPF_NOEXIST), .map = map});
    xdp_jump_if(steps, status, IR_EQ, xdp_number(-ENOMEM), xdp_trouble(lowering, "busy"));
    xdp_jump_if(steps, status, IR_EQ, xdp_number(-EBUSY), again);
    xdp_store(steps, progress, xdp_number(0), WORD,
              xdp_with(steps, IR_ADD, at, (key_words + value_words) * WORD));
    xdp_jump(steps, again);
    xdp_place_label(steps, done);
}

static void add_table(struct xdp_lowering *lowering, uint32_t number) {
    struct xdp_object *object = lowering->steps->object;
    const struct nv_coprocessor *coprocessor = lowering->node->coprocessors[number];
    struct nv_table_shape shape = ((const struct nv_table_settings *)coprocessor->settings)->shape;
    nv_buffer rows = {0};
    xdp_list_entries(lowering->start, lowering->node, number, &rows);
    if (lowering->filter)
        shape.capacity = rows.count / ((shape.key_words + shape.value_words) * WORD) + 1;
    struct xdp_map map = {.kind = BPF_MAP_TYPE_HASH, .capacity = shape.capacity};
    map.key_type = xdp_array_type(object, object->word_type, shape.key_words);
    map.value_type = xdp_array_type(object, object->word_type, NV_MAX(shape.value_words, 1));
    lowering->stand_ins[number].maps[0] = xdp_add_map(object, coprocessor->name, map);
    fill_map(lowering, lowering->stand_ins[number].maps[0], &rows, shape.key_words,
             shape.value_words);
    nv_buffer_free(&rows);
}

static void add_routes(struct xdp_lowering *lowering, uint32_t number, bool is_ipv6) {
    struct xdp_object *object = lowering->steps->object;
    const struct nv_coprocessor *coprocessor = lowering->node->coprocessors[number];
    nv_buffer rows = {0};
    uint32_t count = xdp_list_routes(coprocessor->settings, is_ipv6, &rows);
    uint32_t words = xdp_address_words(is_ipv6);
    int address = xdp_array_type(object, object->byte_type, words * WORD);
    struct xdp_map map = {.kind = BPF_MAP_TYPE_LPM_TRIE,
                          .flags = BPF_F_NO_PREALLOC,
                          .capacity = count + SPARE_ROUTES,
                          .key_type = xdp_struct_type(object, NULL, (1 + words) * WORD),
                          .value_type = object->word_type};
    xdp_add_member(object, "length", object->word_type, 0);
    xdp_add_member(object, "address", address, WORD);
    char name[2 * NV_NAME_SIZE];
    snprintf(name, sizeof name, "%s_ipv%d", coprocessor->name, is_ipv6 ? 6 : 4);
    lowering->stand_ins[number].maps[is_ipv6] = xdp_add_map(object, name, map);
    fill_map(lowering, lowering->stand_ins[number].maps[is_ipv6], &rows, 1 + words, 1);
    nv_buffer_free(&rows);
}

static bool is_left_out(const struct xdp_lowering *lowering, uint32_t number) {
    const struct nv_coprocessor *coprocessor = lowering->node->coprocessors[number];
    /* A cache changes with time alone. */
    return lowering->filter &&
           (coprocessor->changes || coprocessor->descriptor == &nv_cache_coprocessor);
}

void xdp_add_stand_ins(struct xdp_lowering *lowering) {
    const struct nv_node *node = lowering->node;
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++) {
        const struct netvm_coprocessor *descriptor = node->coprocessors[i]->descriptor;
        if (xdp_first_use(node, i) != i || is_left_out(lowering, i))
            continue;
        if (xdp_is_table(node->coprocessors[i])) {
            add_table(lowering, i);
        } else if (descriptor == &nv_lpm_coprocessor) {
            add_routes(lowering, i, false);
            add_routes(lowering, i, true);
        } else if (descriptor == &nv_cache_coprocessor) {
            xdp_add_cache(lowering, i);
        } else if (descriptor == &nv_search_coprocessor && node->rules) {
            xdp_add_search(lowering, i);
        }
    }
}

/* With the key in place. */
static void find(struct xdp_lowering *lowering, uint32_t map, const struct xdp_table_call *call) {
    struct xdp_steps *steps = lowering->steps;
    xdp_place miss = xdp_new_label(steps);
    xdp_place done = xdp_new_label(steps);
    xdp_add(steps, (struct xdp_step){XDP_STEP_FIND, .map = map, .size = call->value_words * WORD,
                                     .to = miss});
    xdp_take_words(lowering, XDP_VALUE, call->value, call->value_words);
    xdp_set_register(lowering, call->status, xdp_number(1));
    xdp_jump(steps, done);
    xdp_place_label(steps, miss);
    xdp_clear_registers(lowering, call->value, call->keeps_value ? 0 : call->value_words);
    xdp_set_register(lowering, call->status, xdp_number(0));
    xdp_place_label(steps, done);
}

/* Sets the status and goes on to `done` if the change succeeds. */
static void try_change(struct xdp_lowering *lowering, struct xdp_step change,
                       const struct xdp_table_call *call, uint32_t status, xdp_place done) {
    xdp_set_register(lowering, call->status, xdp_number(status));
    xdp_jump_if(lowering->steps, xdp_result_of(lowering->steps, change), IR_EQ, xdp_number(0),
                done);
}

static void use_table(struct xdp_lowering *lowering, uint32_t map, const struct ir_site *site) {
    struct xdp_steps *steps = lowering->steps;
    struct xdp_table_call call = xdp_table_call_of(lowering->node, site);
    if (call.action == XDP_TABLE_CLEAR) {
        xdp_refuse(lowering, "clear a table");
        return;
    }
    xdp_give_words(lowering, XDP_KEY, call.key, call.key_words);
    if (call.action == XDP_TABLE_FIND) {
        find(lowering, map, &call);
        return;
    }
    xdp_place done = xdp_new_label(steps);
    if (call.action == XDP_TABLE_REMOVE) {
        try_change(lowering, (struct xdp_step){XDP_STEP_REMOVE, .map = map}, &call, 1, done);
    } else {
        if (call.largest_first_word < UINT32_MAX)
            xdp_jump_if(steps, xdp_site_register(lowering, call.key), IR_GT,
                        xdp_number(call.largest_first_word), xdp_drop(lowering, 0));
        xdp_store_scratch(steps, XDP_VALUE, xdp_number(0));
        xdp_give_words(lowering, XDP_VALUE, call.value, call.value_words);
        try_change(lowering,
                   (struct xdp_step){XDP_STEP_PUT, .a = xdp_number(BPF_NOEXIST), .map = map}, &call,
                   NV_TABLE_ADDED, done);
        try_change(lowering,
                   (struct xdp_step){XDP_STEP_PUT, .a = xdp_number(BPF_EXIST), .map = map}, &call,
                   NV_TABLE_REPLACED, done);
    }
    xdp_set_register(lowering, call.status, xdp_number(0));
    xdp_place_label(steps, done);
}

static void find_route(struct xdp_lowering *lowering, uint32_t number, bool is_ipv6) {
    uint32_t words = xdp_address_words(is_ipv6);
    xdp_store_scratch(lowering->steps, XDP_KEY, xdp_number(32 * words));
    for (uint32_t i = 0; i < words; i++)
        xdp_access(lowering->steps,
                   (struct xdp_step){XDP_STEP_STORE, .a = xdp_number(XDP_KEY + (1 + i) * WORD),
                                     .b = xdp_site_register(lowering, i), .memory = XDP_SCRATCH,
                                     .size = WORD, .is_big_endian = true});
    find(lowering, lowering->stand_ins[number].maps[is_ipv6],
         &(struct xdp_table_call){
             .value = XDP_ROUTE_VALUE, .value_words = 1, .status = XDP_ROUTE_FOUND});
}

static void compute_crc(struct xdp_lowering *lowering) {
    enum {
        RESULT,
        OFFSET,
        LENGTH
    };
    xdp_value from = xdp_site_register(lowering, OFFSET);
    xdp_value size = xdp_site_register(lowering, LENGTH);
    if (xdp_may_lack_packet(lowering))
        xdp_jump_if(lowering->steps, xdp_length(lowering), IR_EQ, xdp_number(0), XDP_CANNOT_FAIL);
    xdp_check_range(lowering, IR_PACKET, from, size, xdp_drop(lowering, 0));
    xdp_set_register(lowering, RESULT, xdp_packet_crc(lowering, from, size));
}

void xdp_lower_invoke(struct xdp_lowering *lowering) {
    const struct ir_site *site = &lowering->program->sites.items[lowering->insn->immediate];
    uint32_t number = xdp_first_use(lowering->node, site->coprocessor);
    const struct nv_coprocessor *coprocessor = lowering->node->coprocessors[number];
    const struct netvm_coprocessor *descriptor = coprocessor->descriptor;
    const char *operation = coprocessor->shape.operations[site->operation].name;
    if (is_left_out(lowering, number))
        xdp_refuse(lowering, "use '%s', which changes", coprocessor->name);
    else if (xdp_is_table(coprocessor))
        use_table(lowering, lowering->stand_ins[number].maps[0], site);
    else if (descriptor == &nv_lpm_coprocessor)
        find_route(lowering, number, strcmp(operation, "lookup_ipv6") == 0);
    else if (descriptor == &nv_cache_coprocessor)
        xdp_lower_cache(lowering, number, operation);
    else if (descriptor == &nv_search_coprocessor && lowering->node->rules)
        xdp_lower_search(lowering, number, operation);
    else if (descriptor == &nv_checksum_coprocessor && strcmp(operation, "crc32") == 0)
        compute_crc(lowering);
    else
        xdp_refuse(lowering, "run the operation %s of the coprocessor %s", operation,
                   descriptor->name);
}
