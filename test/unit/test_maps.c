/* Each type of map under random operations, against a naive model and against the kernel's own. */
#include "base/macros.h"
#include "harness.h"
#include "maps/ring.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 600,
    LONGEST_KEY = 48,
    LONGEST_VALUE = 24,
    STEPS = 2500,
};

struct pair {
    uint8_t key[LONGEST_KEY], value[LONGEST_VALUE];
};

/* In the order of their last use. */
struct model {
    struct nv_map_shape shape;
    struct pair pairs[MOST_ENTRIES];
    uint32_t count;
};

static const struct nv_map_shape shapes[] = {
    {BPF_MAP_TYPE_ARRAY, 4, 13, 9},
    {BPF_MAP_TYPE_PERCPU_ARRAY, 4, 8, 1},
    {BPF_MAP_TYPE_HASH, 1, 1, 1},
    {BPF_MAP_TYPE_HASH, 2, 4, 20},
    {BPF_MAP_TYPE_HASH, 3, 24, 20},
    {BPF_MAP_TYPE_HASH, 4, 8, 511},
    {BPF_MAP_TYPE_HASH, 8, 8, 30},
    {BPF_MAP_TYPE_HASH, 13, 3, 30},
    {BPF_MAP_TYPE_HASH, 40, 8, 30},
    {BPF_MAP_TYPE_HASH, 47, 8, 30},
    {BPF_MAP_TYPE_PERCPU_HASH, 6, 8, 30},
    {BPF_MAP_TYPE_PERCPU_HASH, 16, 16, 30},
    {BPF_MAP_TYPE_LRU_HASH, 4, 8, 1},
    {BPF_MAP_TYPE_LRU_HASH, 12, 8, 40},
    {BPF_MAP_TYPE_LRU_PERCPU_HASH, 20, 8, 7},
    {BPF_MAP_TYPE_LPM_TRIE, 5, 4, 30},
    {BPF_MAP_TYPE_LPM_TRIE, 8, 8, 1},
    {BPF_MAP_TYPE_LPM_TRIE, 8, 2, 100},
    {BPF_MAP_TYPE_LPM_TRIE, 10, 8, 50},
    {BPF_MAP_TYPE_LPM_TRIE, 20, 8, 50},
};

static bool is_trie(const struct nv_map_shape *shape) {
    return shape->type == BPF_MAP_TYPE_LPM_TRIE;
}

static bool evicts(const struct nv_map_shape *shape) {
    return shape->type == BPF_MAP_TYPE_LRU_HASH || shape->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

static uint32_t first_word(const uint8_t *key) {
    uint32_t word;
    memcpy(&word, key, sizeof word);
    return word;
}

static bool is_too_long(const struct nv_map_shape *shape, const uint8_t *key) {
    return is_trie(shape) && first_word(key) > 8 * (shape->key_size - 4);
}

static bool covers(const uint8_t *prefix, const uint8_t *key) {
    for (uint32_t bit = 0; bit < first_word(prefix); bit++)
        if (bit >= first_word(key) || (prefix[4 + bit / 8] ^ key[4 + bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static struct pair *model_find(struct model *model, const uint8_t *key, bool is_exact) {
    struct pair *best = NULL;
    for (struct pair *pair = model->pairs; pair < model->pairs + model->count; pair++)
        if (is_trie(&model->shape) ? covers(pair->key, key) &&
                                         (!is_exact || first_word(pair->key) == first_word(key)) &&
                                         (!best || first_word(pair->key) > first_word(best->key))
                                   : memcmp(pair->key, key, model->shape.key_size) == 0)
            best = pair;
    return is_too_long(&model->shape, key) ? NULL : best;
}

static void model_drop(struct model *model, struct pair *pair) {
    memmove(pair, pair + 1, (model->pairs + --model->count - pair) * sizeof *pair);
}

static const uint8_t *model_lookup(struct model *model, const uint8_t *key) {
    struct pair *found = model_find(model, key, false);
    if (!found)
        return NULL;
    const struct pair used = *found;
    model_drop(model, found);
    model->pairs[model->count] = used;
    return model->pairs[model->count++].value;
}

static int model_update(struct model *model, const struct pair *pair, uint64_t flags) {
    struct pair *found = model_find(model, pair->key, true);
    if (flags > BPF_EXIST || is_too_long(&model->shape, pair->key))
        return -EINVAL;
    if (!found && nv_shape_is_array(&model->shape))
        return -E2BIG;
    if (flags == (found ? BPF_NOEXIST : BPF_EXIST))
        return found ? -EEXIST : -ENOENT;
    if (!found && model->count == model->shape.max_entries) {
        if (!evicts(&model->shape))
            return is_trie(&model->shape) ? -ENOSPC : -E2BIG;
        found = model->pairs;
    }
    if (found)
        model_drop(model, found);
    model->pairs[model->count++] = *pair;
    return 0;
}

static int model_remove(struct model *model, const uint8_t *key) {
    struct pair *found = model_find(model, key, true);
    if (nv_shape_is_array(&model->shape) || is_too_long(&model->shape, key))
        return -EINVAL;
    if (found)
        model_drop(model, found);
    return found ? 0 : -ENOENT;
}

/* From a pool a few times the size of the map, of keys that differ in few bits. */
static struct pair random_pair(const struct nv_map_shape *shape, uint64_t *seed) {
    struct pair pair = {0};
    uint64_t choice = random_below(seed, 3 * shape->max_entries);
    const uint32_t start = is_trie(shape) ? 32 : 0;
    const uint32_t bits = 8 * shape->key_size - start;
    if (nv_shape_is_array(shape)) {
        pair.key[0] = (uint8_t)choice;
    } else {
        for (int i = 0; i < 3; i++) {
            uint32_t bit = start + random_below(&choice, bits);
            pair.key[bit / 8] ^= 0x80 >> bit % 8;
        }
    }
    if (is_trie(shape))
        pair.key[0] = (uint8_t)random_below(random_below(seed, 2) ? seed : &choice, bits + 2);
    for (uint32_t i = 0; i < shape->value_size; i++)
        pair.value[i] = (uint8_t)(1 + random_below(seed, 255));
    return pair;
}

static const uint8_t *lookup(const struct nv_map *map, const uint8_t *key) {
    uint32_t slot = map->lookup(map, key);
    assert_true(slot == NV_NO_SLOT || slot < map->slot_count);
    return slot == NV_NO_SLOT ? NULL : map->values + (size_t)slot * map->stride;
}

static void assert_same_value(const uint8_t *got, const uint8_t *wanted, uint32_t size) {
    assert_int_equal(got != NULL, wanted != NULL);
    if (got)
        assert_memory_equal(got, wanted, size);
}

static void assert_same_contents(const struct nv_store *store, struct model *model) {
    uint32_t count = 0;
    for (uint32_t place = 0; place < nv_store_places(store); place++) {
        uint8_t key[LONGEST_KEY] = {0};
        const uint8_t *value = nv_store_entry_at(store, place, key);
        if (!value)
            continue;
        const struct pair *pair = model_find(model, key, true);
        assert_non_null(pair);
        assert_memory_equal(&pair->key, key, model->shape.key_size);
        assert_same_value(value, pair->value, model->shape.value_size);
        assert_ptr_equal(nv_store_find(store, key), value);
        count++;
    }
    assert_int_equal(count, model->count);
}

static void maps_behave_as_the_model(void **state) {
    (void)state;
    for (uint64_t i = 0, seed = 1; i < NV_COUNT(shapes); i++) {
        static struct model model;
        model = (struct model){.shape = shapes[i]};
        struct nv_store *store = nv_store_create(&shapes[i]);
        const struct nv_map *map = &store->view;
        assert_true(map->values + (size_t)(map->slot_count - 1) * map->stride + map->value_size <=
                    store->memory + store->memory_size);
        for (; nv_shape_is_array(&shapes[i]) && model.count < map->slot_count; model.count++)
            model.pairs[model.count].key[0] = (uint8_t)model.count;
        for (uint32_t step = 0; step < STEPS; step++) {
            const struct pair pair = random_pair(&shapes[i], &seed);
            const uint32_t action = random_below(&seed, 8);
            const uint64_t flags = action < 2 ? random_below(&seed, 4) : BPF_ANY;
            if (action < 4)
                assert_int_equal(map->update(map, pair.key, pair.value, flags),
                                 model_update(&model, &pair, flags));
            else if (action < 5 + step / 500 % 2 * 2)
                assert_int_equal(map->remove(map, pair.key), model_remove(&model, pair.key));
            else
                assert_same_value(lookup(map, pair.key), model_lookup(&model, pair.key),
                                  map->value_size);
        }
        assert_same_contents(store, &model);
        nv_store_release(store);
    }
}

/* Linux has honoured the flags of a trie's updates, and replaced in a full one, since 6.13. */
static bool has_recent_tries(int fd) {
    const uint8_t zeros[LONGEST_KEY] = {0};
    bool is_recent = bpf_map_update_elem(fd, zeros, zeros, BPF_EXIST) == -ENOENT;
    bpf_map_delete_elem(fd, zeros);
    return is_recent;
}

static void compare_with_kernel(struct nv_map_shape shape, uint64_t *seed) {
    const struct nv_map_shape pool = shape;
    /* The kernel begins to evict long before the map is full. */
    shape.max_entries = evicts(&shape) ? 1 << 16 : shape.max_entries;
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = is_trie(&shape) ? BPF_F_NO_PREALLOC : 0);
    int fd = bpf_map_create(shape.type, NULL, shape.key_size, shape.value_size, shape.max_entries,
                            &options);
    assert_true(fd >= 0);
    const bool is_comparable = !is_trie(&shape) || has_recent_tries(fd);
    if (!is_comparable)
        print_message("a trie is left out, as this kernel is older than 6.13\n");
    struct nv_store *store = nv_store_create(&shape);
    const struct nv_map *map = &store->view;
    static uint8_t for_each_cpu[CPU_SETSIZE * LONGEST_VALUE];
    for (uint32_t step = 0; step < STEPS && is_comparable; step++) {
        const struct pair pair = random_pair(&pool, seed);
        const uint32_t action = random_below(seed, 8);
        const uint64_t flags = action < 2 ? random_below(seed, 4) : BPF_ANY;
        memcpy(for_each_cpu, pair.value, sizeof pair.value);
        if (action < 4)
            assert_int_equal(map->update(map, pair.key, pair.value, flags),
                             bpf_map_update_elem(fd, pair.key, for_each_cpu, flags));
        else if (action < 5)
            assert_int_equal(map->remove(map, pair.key), bpf_map_delete_elem(fd, pair.key));
        else
            assert_same_value(lookup(map, pair.key),
                              bpf_map_lookup_elem(fd, pair.key, for_each_cpu) ? NULL : for_each_cpu,
                              map->value_size);
    }
    nv_store_release(store);
    close(fd);
}

static void maps_behave_as_the_kernels(void **state) {
    (void)state;
    int fd = bpf_map_create(BPF_MAP_TYPE_LRU_HASH, NULL, 4, 4, 1, NULL);
    if (fd < 0) {
        print_message("the kernel makes no maps for this user: %s\n", strerror(-fd));
        skip();
    }
    close(fd);
    for (uint64_t i = 0, seed = 2; i < NV_COUNT(shapes); i++)
        compare_with_kernel(shapes[i], &seed);
}

static void references_can_be_zero_or_absent(void **state) {
    (void)state;
    static const uint32_t types[] = {BPF_MAP_TYPE_PROG_ARRAY, BPF_MAP_TYPE_ARRAY_OF_MAPS,
                                     BPF_MAP_TYPE_HASH_OF_MAPS, BPF_MAP_TYPE_DEVMAP,
                                     BPF_MAP_TYPE_DEVMAP_HASH};
    for (uint64_t i = 0, seed = 3; i < NV_COUNT(types); i++) {
        const struct nv_map_shape shape = {types[i], 4, 4, 8};
        struct nv_store *store = nv_store_create(&shape);
        assert_true(!store->view.update && !store->view.remove);
        uint32_t values[9];
        bool is_set[9] = {0};
        for (uint32_t step = 0; step < STEPS; step++) {
            uint32_t key = random_below(&seed, 8);
            values[key] = random_below(&seed, 2) + (nv_shape_contents(&shape) == NV_HOLDS_DEVICES);
            is_set[key] = random_below(&seed, 2);
            if (is_set[key])
                assert_int_equal(nv_store_put(store, &key, &values[key]), 0);
            else
                nv_store_erase(store, &key);
            key = random_below(&seed, 9);
            assert_same_value(lookup(&store->view, (uint8_t *)&key),
                              is_set[key] ? (uint8_t *)&values[key] : NULL, sizeof *values);
        }
        nv_store_release(store);
    }
}

static uint32_t make_record(uint64_t *seed, uint8_t *record) {
    uint32_t size = random_below(seed, random_below(seed, 8) ? 40 : 4081);
    for (uint32_t i = 0, first = random_below(seed, 256); i < size; i++)
        record[i] = (uint8_t)(first + i);
    return size;
}

static void *produce(void *context) {
    const struct nv_map *ring = context;
    uint8_t record[4096];
    for (uint64_t step = 0, seed = 4; step < STEPS / 4; step++)
        ring->output(ring, record, make_record(&seed, record));
    return NULL;
}

static void a_patient_ring_passes_every_record_whole(void **state) {
    (void)state;
    struct nv_store *store =
        nv_store_create(&(struct nv_map_shape){BPF_MAP_TYPE_RINGBUF, 0, 0, 4096});
    uint8_t wanted[4096] = {0};
    nv_records_make_patient(store);
    assert_int_equal(store->view.output(&store->view, wanted, 4081), -EAGAIN);
    pthread_t producer;
    assert_int_equal(pthread_create(&producer, NULL, produce, &store->view), 0);
    for (uint64_t step = 0, seed = 4; step < STEPS / 4; step++) {
        uint32_t size;
        const void *record;
        while (!(record = nv_records_peek(store, &size)))
            usleep(50);
        assert_int_equal(size, make_record(&seed, wanted));
        assert_memory_equal(record, wanted, size);
        nv_records_consume(store);
    }
    pthread_join(producer, NULL);
    assert_int_equal(nv_records_lost(store), 1);
    assert_int_equal(store->view.query(&store->view, BPF_RB_AVAIL_DATA), 0);
    nv_store_release(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(maps_behave_as_the_model),
        cmocka_unit_test(maps_behave_as_the_kernels),
        cmocka_unit_test(references_can_be_zero_or_absent),
        cmocka_unit_test(a_patient_ring_passes_every_record_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
