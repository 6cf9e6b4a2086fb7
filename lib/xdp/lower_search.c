/*
 * NetPFL's `contains` and `matches`, as an automaton in constant data. Rules ask only which
 * patterns occur, so the register for the count of matches holds a bit for each pattern instead.
 */
#include "search/settings.h"
#include "xdp/automaton.h"
#include "xdp/lowering.h"

#include <stdio.h>

enum {
    OFFSET = 0,
    LENGTH = 1,
    MATCHES = 3,
    ID = 4,
    END = 5,
    WORD = sizeof(uint32_t),
};

void xdp_add_search(struct xdp_lowering *lowering, uint32_t number) {
    const struct nv_search_settings *settings = lowering->node->coprocessors[number]->settings;
    struct xdp_object *object = lowering->steps->object;
    struct xdp_stand_in *search = &lowering->stand_ins[number];
    struct xdp_automaton automaton = {0};
    struct nv_error problem;
    if (xdp_build_automaton(&settings->block->patterns, &automaton, &problem)) {
        search->first_state = automaton.first;
        search->classes =
            XDP_FIRST_GLOBAL + xdp_add_global(object, XDP_OWN "classes", automaton.columns,
                                              sizeof automaton.columns, true);
        search->states =
            XDP_FIRST_GLOBAL + xdp_add_global(object, XDP_OWN "states", automaton.rows.items,
                                              automaton.rows.count * WORD, true);
    } else {
        snprintf(search->problem, sizeof search->problem, "%.255s", problem.message);
    }
    xdp_automaton_free(&automaton);
}

static void note_matches(struct xdp_steps *steps, const struct xdp_stand_in *search,
                         xdp_value matches, xdp_value state, uint32_t column) {
    xdp_assign(
        steps, matches, IR_OR, matches,
        xdp_load(steps, search->states, xdp_with(steps, IR_ADD, state, column * WORD), WORD));
}

static void scan(struct xdp_lowering *lowering, const struct xdp_stand_in *search) {
    struct xdp_steps *steps = lowering->steps;
    struct xdp_walk walk = {xdp_site_register(lowering, OFFSET),
                            xdp_site_register(lowering, LENGTH), .stride = 1};
    xdp_check_range(lowering, IR_PACKET, walk.from, walk.size, xdp_drop(lowering, 0));
    xdp_place done = xdp_new_label(steps);
    xdp_value matches = xdp_copy_of(steps, xdp_number(0));
    xdp_value state = xdp_copy_of(steps, xdp_number(search->first_state));
    while (xdp_walk(steps, &walk)) {
        xdp_value byte = xdp_load(steps, XDP_PACKET, walk.at, 1);
        xdp_value column = xdp_load(steps, search->classes, xdp_with(steps, IR_SHL, byte, 1), 2);
        xdp_set(steps, state,
                xdp_load(steps, search->states, xdp_compute(steps, IR_ADD, column, state), WORD));
        xdp_jump_if(steps, state, IR_EQ, xdp_number(XDP_DEAD_STATE), done);
        note_matches(steps, search, matches, state, XDP_MATCHES_HERE);
    }
    note_matches(steps, search, matches, state, XDP_MATCHES_AT_END);
    xdp_place_label(steps, done);
    xdp_set_register(lowering, MATCHES, matches);
}

/* NetPFL numbers its patterns in order. */
static void next_match(struct xdp_lowering *lowering) {
    struct xdp_steps *steps = lowering->steps;
    xdp_value matches = xdp_site_register(lowering, MATCHES);
    xdp_value id = xdp_with(steps, IR_XOR, xdp_leading_zeros(steps, matches), 31);
    xdp_value bit = xdp_compute(steps, IR_SHL, xdp_number(1), xdp_with(steps, IR_AND, id, 31));
    xdp_set_register(lowering, MATCHES, xdp_compute(steps, IR_XOR, matches, bit));
    xdp_set_register(lowering, ID, id);
    xdp_set_register(lowering, END, xdp_number(0));
}

void xdp_lower_search(struct xdp_lowering *lowering, uint32_t number, const char *operation) {
    const struct xdp_stand_in *search = &lowering->stand_ins[number];
    if (*search->problem)
        xdp_refuse(lowering, "%s", search->problem);
    else if (strcmp(operation, "scan") == 0)
        scan(lowering, search);
    else
        next_match(lowering);
}
