#include "xdp/flow.h"

#include <stdlib.h>

enum {
    /* Jumps reach 32,767 instructions, and the verifier keeps 8,192 branches pending. */
    PART_INSTRUCTIONS = 24000,
    MOST_STEP_INSTRUCTIONS = 24, /* but for those that depend on its size */
};

static bool falls_through(const struct xdp_step *step) {
    return step->kind != XDP_STEP_JUMP;
}

static void mark_reachable(const struct xdp_steps *steps, uint32_t entries, uint32_t *pending,
                           bool *is_reached) {
    uint32_t count = 0;
    for (uint32_t entry = 0; entry < entries; entry++)
        pending[count++] = steps->labels.items[entry];
    while (count) {
        for (uint32_t at = pending[--count]; !is_reached[at]; at++) {
            const struct xdp_step *step = &steps->list.items[at];
            is_reached[at] = true;
            if (xdp_goes_to_step(step))
                pending[count++] = steps->labels.items[step->to - 1];
            if (!falls_through(step))
                break;
        }
    }
}

/* Going backwards, so that a run of them goes at once. */
static void unmark_jumps_to_next(const struct xdp_steps *steps, uint32_t entries, bool *is_kept) {
    uint32_t next = steps->list.count;
    for (uint32_t at = next; at-- > steps->labels.items[entries - 1];) {
        const struct xdp_step *step = &steps->list.items[at];
        if (step->kind <= XDP_STEP_BRANCH && xdp_goes_to_step(step)) {
            uint32_t target = steps->labels.items[step->to - 1];
            is_kept[at] &= target <= at || target > next;
        }
        next = is_kept[at] ? at : next;
    }
}

static void keep_marked(struct xdp_steps *steps, const bool *is_kept, uint32_t *moved) {
    uint32_t kept = 0;
    for (uint32_t at = 0; at < steps->list.count; at++) {
        moved[at] = kept;
        if (is_kept[at])
            steps->list.items[kept++] = steps->list.items[at];
    }
    moved[steps->list.count] = kept;
    steps->list.count = kept;
    nv_each (label, &steps->labels)
        *label = moved[*label];
    nv_each (step, &steps->list)
        if (xdp_goes_to_step(step))
            step->to = steps->labels.items[step->to - 1] + 1;
}

static bool remove_needless(struct xdp_steps *steps, uint32_t entries) {
    bool *is_kept = calloc(steps->list.count, sizeof *is_kept);
    uint32_t *numbers = calloc((size_t)steps->list.count + entries, sizeof *numbers);
    bool allocated = is_kept && numbers;
    if (allocated) {
        mark_reachable(steps, entries, numbers, is_kept);
        unmark_jumps_to_next(steps, entries, is_kept);
        keep_marked(steps, is_kept, numbers);
    }
    free(is_kept);
    free(numbers);
    return allocated;
}

static uint32_t most_instructions(const struct xdp_steps *steps, const struct xdp_step *step) {
    uint32_t bytes = step->kind == XDP_STEP_CLEAR_INFO ? steps->info_size : step->size;
    return MOST_STEP_INSTRUCTIONS + bytes / 2;
}

static bool cut_into_parts(const struct xdp_steps *steps, struct xdp_flow *flow) {
    uint32_t size = PART_INSTRUCTIONS;
    for (uint32_t at = 0; at < steps->list.count; at++) {
        if (size >= PART_INSTRUCTIONS) {
            if (!nv_push(&flow->parts, (struct xdp_part){.first = at}))
                return false;
            flow->points[at].is_gate = true;
            size = 0;
        }
        size += most_instructions(steps, &steps->list.items[at]);
        flow->points[at].part = flow->parts.count - 1;
        flow->parts.items[flow->parts.count - 1].end = at + 1;
    }
    return true;
}

static bool find_gates(const struct xdp_steps *steps, uint32_t entries, struct xdp_flow *flow) {
    for (uint32_t entry = 0; entry < entries; entry++)
        flow->points[steps->labels.items[entry]].is_gate = true;
    for (uint32_t at = 0; at < steps->list.count; at++) {
        const struct xdp_step *step = &steps->list.items[at];
        if (!xdp_goes_to_step(step))
            continue;
        flow->points[step->to - 1].is_target = true;
        if (!xdp_stays_in_part(flow, at, step->to - 1))
            flow->points[step->to - 1].is_gate = flow->repeats = true;
    }
    flow->repeats |= flow->parts.count > 1;
    for (uint32_t at = 0; at < steps->list.count; at++) {
        struct xdp_point *point = &flow->points[at];
        point->gate = flow->gates.count;
        point->is_target |= point->is_gate;
        if (point->is_gate)
            nv_push(&flow->gates, at);
    }
    nv_each (part, &flow->parts)
        part->first_gate = flow->points[part->first].gate;
    return !flow->gates.failed;
}

static uint64_t bit_in_word(xdp_value value, uint32_t word) {
    return value.is_variable && value.number / 64 == word ? 1ULL << value.number % 64 : 0;
}

static bool update_liveness(const struct xdp_step *step, size_t at, struct xdp_flow *flow) {
    bool changed = false;
    for (uint32_t word = 0; word < flow->words; word++) {
        uint64_t live = falls_through(step) ? flow->live[(at + 1) * flow->words + word] : 0;
        live &= ~bit_in_word(step->dst, word);
        if (xdp_goes_to_step(step))
            live |= flow->live[(size_t)(step->to - 1) * flow->words + word];
        live |= bit_in_word(step->a, word) | bit_in_word(step->b, word);
        changed |= flow->live[at * flow->words + word] != live;
        flow->live[at * flow->words + word] = live;
    }
    return changed;
}

bool xdp_find_flow(struct xdp_steps *steps, uint32_t entries, struct xdp_flow *flow) {
    if (!remove_needless(steps, entries))
        return false;
    size_t rows = (size_t)steps->list.count + 1;
    flow->words = steps->variables.count / 64 + 1;
    flow->points = calloc(rows, sizeof *flow->points);
    flow->live = calloc(rows * flow->words, sizeof *flow->live);
    if (!flow->points || !flow->live || !cut_into_parts(steps, flow) ||
        !find_gates(steps, entries, flow))
        return false;
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t at = steps->list.count; at-- > 0;)
            changed |= update_liveness(&steps->list.items[at], at, flow);
    }
    return true;
}

void xdp_flow_free(struct xdp_flow *flow) {
    free(flow->points);
    free(flow->parts.items);
    free(flow->gates.items);
    free(flow->live);
}
