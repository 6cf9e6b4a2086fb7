/*
 * The coprocessor `cache` as an LRU map, whose values end with a stamp and a timeout; see
 * cache/entries.h. An expired entry stays until it is looked at, or its room is needed.
 */
#include "cache/entries.h"
#include "xdp/lowering.h"

enum {
    WORD = sizeof(uint32_t),
    FRESH_SHIFT = 4, /* an entry stays fresh for a 16th of its timeout */
    /* CPUs take free entries in batches, so the kernel evicts before a map is full. */
    SPARE_ENTRIES = 8192,
};

struct cache {
    struct xdp_lowering *lowering;
    struct xdp_steps *steps;
    const struct nv_entries_settings *settings;
    uint32_t map;
    uint32_t status;         /* a register */
    uint32_t stamp, timeout; /* addresses in the scratch memory */
    xdp_place done;
};

void xdp_add_cache(struct xdp_lowering *lowering, uint32_t number) {
    struct xdp_object *object = lowering->steps->object;
    const struct nv_coprocessor *coprocessor = lowering->node->coprocessors[number];
    const struct nv_entries_settings *settings = coprocessor->settings;
    struct xdp_map map = {.kind = BPF_MAP_TYPE_LRU_HASH,
                          .capacity = settings->capacity + SPARE_ENTRIES};
    map.key_type = xdp_array_type(object, object->word_type, settings->key_words);
    map.value_type = xdp_array_type(object, object->word_type, settings->value_words + 2);
    lowering->stand_ins[number].maps[0] = xdp_add_map(object, coprocessor->name, map);
}

static xdp_value now(const struct cache *cache) {
    return xdp_load_scratch(cache->steps, XDP_CLOCK);
}

static void fetch(const struct cache *cache, xdp_place miss) {
    xdp_add(cache->steps, (struct xdp_step){XDP_STEP_FIND, .map = cache->map, .to = miss,
                                            .size = cache->timeout + WORD - XDP_VALUE});
}

static xdp_value deadline(const struct cache *cache) {
    xdp_value stamp = xdp_load_scratch(cache->steps, cache->stamp);
    return xdp_compute(cache->steps, IR_ADD, stamp, xdp_load_scratch(cache->steps, cache->timeout));
}

static xdp_value change(const struct cache *cache, enum xdp_step_kind kind) {
    return xdp_result_of(cache->steps,
                         (struct xdp_step){kind, .a = xdp_number(BPF_ANY), .map = cache->map});
}

/* Goes on with the entry in the scratch memory, or to `miss`. Sets the status to say which. */
static void locate(const struct cache *cache, xdp_place miss) {
    xdp_place alive = xdp_new_label(cache->steps);
    xdp_set_register(cache->lowering, cache->status, xdp_number(0));
    fetch(cache, miss);
    xdp_value end = deadline(cache);
    xdp_jump_if(cache->steps, now(cache), IR_LT, end, alive);
    change(cache, XDP_STEP_REMOVE);
    xdp_jump(cache->steps, miss);
    xdp_place_label(cache->steps, alive);
    xdp_set_register(cache->lowering, cache->status, xdp_number(1));
}

static void read_entry(const struct cache *cache, bool gives_deadline) {
    const struct nv_entries_settings *settings = cache->settings;
    xdp_clear_registers(cache->lowering, settings->key_words, settings->value_words + 1);
    fetch(cache, cache->done);
    xdp_take_words(cache->lowering, XDP_VALUE, settings->key_words, settings->value_words + 1);
    if (gives_deadline)
        xdp_set_register(cache->lowering, cache->status, deadline(cache));
}

static void stamp_anew(const struct cache *cache, xdp_value timeout) {
    struct xdp_steps *steps = cache->steps;
    xdp_value fresh_for = xdp_with(steps, IR_ADD, xdp_with(steps, IR_SHR, timeout, FRESH_SHIFT), 1);
    xdp_store_scratch(steps, cache->stamp, xdp_compute(steps, IR_ADD, now(cache), fresh_for));
}

static void find(const struct cache *cache) {
    read_entry(cache, false);
}

static void peek(const struct cache *cache) {
    read_entry(cache, true);
}

static void check(const struct cache *cache) {
    locate(cache, cache->done);
}

static void refresh(const struct cache *cache) {
    locate(cache, cache->done);
    xdp_value stamp = xdp_load_scratch(cache->steps, cache->stamp);
    xdp_jump_if(cache->steps, now(cache), IR_LT, stamp, cache->done);
    stamp_anew(cache, xdp_load_scratch(cache->steps, cache->timeout));
    change(cache, XDP_STEP_PUT);
}

static void give_value(const struct cache *cache) {
    xdp_give_words(cache->lowering, XDP_VALUE, cache->settings->key_words,
                   cache->settings->value_words);
}

static void update(const struct cache *cache) {
    locate(cache, cache->done);
    give_value(cache);
    change(cache, XDP_STEP_PUT);
}

static void remove_entry(const struct cache *cache) {
    locate(cache, cache->done);
    change(cache, XDP_STEP_REMOVE);
}

static void put_with(const struct cache *cache, xdp_value wanted) {
    struct xdp_steps *steps = cache->steps;
    xdp_place located = xdp_new_label(steps);
    xdp_place limited = xdp_new_label(steps);
    xdp_place stamped = xdp_new_label(steps);
    xdp_value status = xdp_site_register(cache->lowering, cache->status);
    xdp_value timeout = xdp_copy_of(steps, wanted);
    locate(cache, located);
    xdp_place_label(steps, located);
    xdp_assign(steps, status, IR_SUB, xdp_number(NV_PUT_ADDED), status);
    xdp_jump_if(steps, timeout, IR_LE, xdp_number(NV_LONGEST_TIMEOUT), limited);
    xdp_set(steps, timeout, xdp_number(NV_LONGEST_TIMEOUT));
    xdp_place_label(steps, limited);
    give_value(cache);
    xdp_store_scratch(steps, cache->timeout, timeout);
    xdp_store_scratch(steps, cache->stamp, xdp_number(NV_EVER_FRESH));
    xdp_jump_if(steps, timeout, IR_EQ, xdp_number(0), stamped);
    stamp_anew(cache, timeout);
    xdp_place_label(steps, stamped);
    xdp_jump_if(steps, change(cache, XDP_STEP_PUT), IR_EQ, xdp_number(0), cache->done);
    xdp_set(steps, status, xdp_number(NV_PUT_FULL));
}

static void put(const struct cache *cache) {
    put_with(cache, xdp_number(cache->settings->timeout));
}

static void put_for(const struct cache *cache) {
    put_with(cache, xdp_site_register(cache->lowering, cache->status + 1));
}

void xdp_lower_cache(struct xdp_lowering *lowering, uint32_t number, const char *operation) {
    static const struct {
        const char *name;
        void (*lower)(const struct cache *cache);
    } known[] = {
        {"find", find}, {"refresh", refresh}, {"peek", peek},     {"check", check},
        {"put", put},   {"put_for", put_for}, {"update", update}, {"remove", remove_entry}};
    const struct nv_entries_settings *settings = lowering->node->coprocessors[number]->settings;
    const uint32_t stamp = XDP_VALUE + settings->value_words * WORD;
    const struct cache cache = {lowering,
                                lowering->steps,
                                settings,
                                lowering->stand_ins[number].maps[0],
                                settings->key_words + settings->value_words,
                                stamp,
                                stamp + WORD,
                                xdp_new_label(lowering->steps)};
    size_t which = 0;
    while (which < NV_COUNT(known) && strcmp(known[which].name, operation) != 0)
        which++;
    if (settings->keep_expired) {
        xdp_refuse(lowering, "keep the expired entries of a cache");
    } else if (which == NV_COUNT(known)) {
        xdp_refuse(lowering, "run the operation %s of the coprocessor cache", operation);
    } else {
        xdp_give_words(lowering, XDP_KEY, 0, settings->key_words);
        known[which].lower(&cache);
    }
    xdp_place_label(lowering->steps, cache.done);
}
