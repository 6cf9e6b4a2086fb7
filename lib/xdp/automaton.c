/* The subset construction, over classes of bytes that no pattern tells apart. */
#include "xdp/automaton.h"

#include "base/macros.h"
#include "xdp/regex.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 256,
    MOST_PATTERNS = 32,
    MOST_STATES = 4096,
    MOST_WORK = 1 << 26, /* nodes that are tried against a class */
};

struct node_set {
    uint64_t bits[XDP_MOST_NODES / 64];
};

struct builder {
    xdp_nodes nodes;
    uint32_t firsts[MOST_PATTERNS], pattern_count;
    uint8_t samples[BYTES]; /* a byte of each class */
    uint32_t class_count;
    NV_VECTOR(struct node_set) states;
    json_t *numbers; /* of the states, by their bytes */
    uint32_t work;
};

#define each_node(number, builder, set)                                                            \
    for (uint32_t number = next_node(builder, set, 0); (number);                                   \
         (number) = next_node(builder, set, number))

static uint32_t next_node(const struct builder *builder, const struct node_set *set,
                          uint32_t after) {
    for (uint32_t number = after + 1; number < builder->nodes.count; number = (number | 63) + 1)
        if (set->bits[number / 64] >> number % 64)
            return number + __builtin_ctzll(set->bits[number / 64] >> number % 64);
    return 0;
}

/* Adds a node and all that follow it without a byte. `passes` is a kind that may be passed too. */
static void enter(const struct builder *builder, struct node_set *set, uint32_t number,
                  unsigned passes) {
    while (number && !(set->bits[number / 64] >> number % 64 & 1)) {
        const struct xdp_node *node = &builder->nodes.items[number];
        set->bits[number / 64] |= 1ULL << number % 64;
        if (node->kind != XDP_NODE_EMPTY && node->kind != passes)
            return;
        enter(builder, set, node->other, passes);
        number = node->next;
    }
}

/* Gives the state of the set, in which any pattern may also begin. */
static uint32_t state_of(struct builder *builder, struct node_set *set, unsigned passes) {
    for (uint32_t i = 0; i < builder->pattern_count; i++)
        enter(builder, set, builder->firsts[i], passes);
    each_node (number, builder, set) {
        unsigned kind = builder->nodes.items[number].kind;
        if (kind == XDP_NODE_EMPTY || kind == XDP_NODE_START)
            set->bits[number / 64] &= ~(1ULL << number % 64);
    }
    size_t size = NV_ROUND_UP(builder->nodes.count, 64) / 8;
    const json_t *known = json_object_getn(builder->numbers, (const char *)set, size);
    uint32_t number = known ? (uint32_t)json_integer_value(known) : builder->states.count;
    if (!known && nv_push(&builder->states, *set))
        builder->states.failed |= json_object_setn_new_nocheck(builder->numbers, (const char *)set,
                                                               size, json_integer(number)) != 0;
    return number * (XDP_FIRST_COLUMN + builder->class_count) * sizeof(uint32_t);
}

static bool are_alike(const struct builder *builder, unsigned a, unsigned b) {
    nv_each (node, &builder->nodes)
        if (xdp_has_byte(&node->bytes, a) != xdp_has_byte(&node->bytes, b))
            return false;
    return true;
}

static void find_classes(struct builder *builder, struct xdp_automaton *automaton) {
    for (unsigned byte = 0; byte < BYTES; byte++) {
        uint32_t class = 0;
        while (class < builder->class_count && !are_alike(builder, builder->samples[class], byte))
            class ++;
        if (class == builder->class_count)
            builder->samples[builder->class_count++] = byte;
        automaton->columns[byte] = (XDP_FIRST_COLUMN + class) * sizeof(uint32_t);
    }
}

static uint32_t matches_of(const struct builder *builder, const struct node_set *set) {
    uint32_t matches = 0;
    each_node (number, builder, set) {
        const struct xdp_node *node = &builder->nodes.items[number];
        matches |= (uint32_t)(node->kind == XDP_NODE_MATCH) << node->pattern;
    }
    return matches;
}

static void add_row(struct builder *builder, struct node_set state,
                    struct xdp_automaton *automaton) {
    struct node_set at_end = {0};
    each_node (number, builder, &state) {
        enter(builder, &at_end, number, XDP_NODE_END);
        builder->work += builder->class_count;
    }
    nv_push(&automaton->rows, matches_of(builder, &state));
    nv_push(&automaton->rows, matches_of(builder, &at_end));
    for (uint32_t i = 0; i < builder->class_count; i++) {
        struct node_set next = {0};
        each_node (number, builder, &state) {
            const struct xdp_node *node = &builder->nodes.items[number];
            if (xdp_has_byte(&node->bytes, builder->samples[i]))
                enter(builder, &next, node->next, XDP_NODE_EMPTY);
        }
        uint32_t target = state_of(builder, &next, XDP_NODE_EMPTY);
        nv_push(&automaton->rows, target);
    }
}

static bool build(struct builder *builder, const struct nv_patterns *patterns,
                  struct xdp_automaton *automaton, struct nv_error *error) {
    if (patterns->list.count > MOST_PATTERNS)
        return nv_fail(error, "match more than %d patterns", MOST_PATTERNS);
    for (uint32_t i = 0; i < patterns->list.count; i++) {
        const struct nv_pattern *pattern = &patterns->list.items[i];
        builder->firsts[i] =
            xdp_add_regex(&builder->nodes, patterns->text.items + pattern->text_offset,
                          pattern->flags & HS_FLAG_CASELESS, i, error);
        if (!builder->firsts[i])
            return false;
    }
    find_classes(builder, automaton);
    /* With no pattern yet to begin, this is the dead state. */
    state_of(builder, &(struct node_set){0}, XDP_NODE_EMPTY);
    builder->pattern_count = patterns->list.count;
    automaton->first = state_of(builder, &(struct node_set){0}, XDP_NODE_START);
    for (uint32_t i = 0; i < builder->states.count; i++) {
        if (builder->states.count > MOST_STATES)
            return nv_fail(error, "match patterns that need more than %d states", MOST_STATES);
        if (builder->work > MOST_WORK)
            return nv_fail(error,
                           "match patterns whose automaton takes more than %d steps to build",
                           MOST_WORK);
        add_row(builder, builder->states.items[i], automaton);
    }
    return !(builder->states.failed || automaton->rows.failed) ||
           nv_fail(error, "get memory for the patterns");
}

bool xdp_build_automaton(const struct nv_patterns *patterns, struct xdp_automaton *automaton,
                         struct nv_error *error) {
    struct builder builder = {.numbers = json_object()};
    bool built = build(&builder, patterns, automaton, error);
    json_decref(builder.numbers);
    free(builder.nodes.items);
    free(builder.states.items);
    return built;
}

void xdp_automaton_free(struct xdp_automaton *automaton) {
    free(automaton->rows.items);
}
