/* Constants and state. Each is worked out when it is first needed, so their order is free. */
#include "lang/phonepl/compiler.h"

#include <stdio.h>

/* Runs `work` as the compiler's own computation, with the names of `scope` in sight. */
static struct pl_value compute(struct pl_compiler *c, const struct pl_node *node,
                               const struct pl_type *type, struct pl_symbol *scope,
                               struct pl_value (*work)(struct pl_compiler *, const struct pl_node *,
                                                       const struct pl_type *)) {
    struct pl_frame frame = {.scope = scope, .depth = c->frame->depth, .caller = c->frame};
    bool was_reachable = c->is_reachable;
    bool needed_constant = c->needs_constant;
    c->frame = &frame;
    c->is_reachable = c->needs_constant = true;
    pl_descend(c, node);
    struct pl_value value = work(c, node, type);
    c->nesting--;
    c->is_reachable = was_reachable;
    c->needs_constant = needed_constant;
    c->frame = frame.caller;
    return value;
}

static struct pl_value json_list(struct pl_compiler *c, const struct pl_node *list,
                                 const struct pl_type *type) {
    json_t *items = pl_own(c, json_array());
    pl_each (item, list->list)
        if (json_array_append(
                items, pl_to_json(c, pl_evaluate_constant(
                                         c, item, type->element ? type->element : &pl_any))) != 0)
            pl_fail(c, "this cannot be written as JSON");
    return (struct pl_value){
        type->element ? pl_array_of(c, &pl_string, pl_count(list->list)) : type, .json = items};
}

static struct pl_value constant(struct pl_compiler *c, const struct pl_node *node,
                                const struct pl_type *type) {
    if (node->kind == PL_LIST &&
        (type == &pl_json || (type->kind == PL_IS_ARRAY && type->element == &pl_string)))
        return json_list(c, node, type);
    if (node->kind == PL_LIST && type->kind == PL_IS_ARRAY)
        return pl_constant_array(c, node, type);
    struct pl_value value = pl_convert(c, pl_evaluate(c, node), type);
    if (!pl_is_constant(value) && value.type->kind != PL_IS_ARRAY)
        pl_fail(c, "a constant is needed here, but this is known only at run time");
    return value;
}

struct pl_value pl_evaluate_constant(struct pl_compiler *c, const struct pl_node *node,
                                     const struct pl_type *type) {
    return compute(c, node, type, c->frame->scope, constant);
}

struct pl_value pl_field_default(struct pl_compiler *c, const struct pl_field *field) {
    struct pl_place place = c->place;
    struct pl_value value = compute(c, field->initial, field->type, NULL, constant);
    pl_visit(c, place);
    return value;
}

static struct pl_value in_data_memory(struct pl_compiler *c, const char *name,
                                      const struct pl_type *type) {
    /* Arrays start on a cache line, so that a record of a power of two never lies across two. */
    uint32_t size = pl_size_of(c, type);
    uint32_t alignment = size >= NETIL_LARGE_VARIABLE ? NETIL_PAGE_SIZE
                         : type->kind == PL_IS_ARRAY  ? 64
                                                      : 4;
    uint32_t address = NV_ROUND_UP(c->module->data_size, alignment);
    if ((uint64_t)address + size > IR_MAX_MEMORY - pl_scratch_size() - 64)
        pl_fail(c, "the state is larger than the limit of 1 GiB");
    if (c->variable_count == NETIL_MAX_KEPT)
        pl_fail(c, "the state has more variables than the limit of %d", NETIL_MAX_KEPT);
    c->module->data_size = address + size;
    struct netil_kept *kept = &c->variables[c->variable_count++].kept;
    *kept = (struct netil_kept){.address = address, size, pl_fingerprint(type, 0)};
    snprintf(kept->name.text, sizeof kept->name.text, "%s", name);
    return (struct pl_value){type, PL_IN_DATA, .address = pl_number(address),
                             .number = c->variable_count};
}

static struct pl_value timer(struct pl_compiler *c, const struct pl_node *node) {
    if (!node->b)
        pl_fail(c, "a timer needs a handler: write Timer %s > function", node->name);
    if (c->module->timer_count == IR_MAX_TIMERS)
        pl_fail(c, "more timers than the limit of %d", IR_MAX_TIMERS);
    c->timers[c->module->timer_count] = node->b;
    return (struct pl_value){&pl_timer, .number = c->module->timer_count++};
}

static struct pl_value counters_or_slots(struct pl_compiler *c, const struct pl_node *node,
                                         const struct pl_type *type) {
    struct netil_module *module = c->module;
    uint32_t length = type->element ? type->length : 1;
    struct pl_value value = {type, .number = module->counters.count};
    if (length == PL_ANY_LENGTH)
        pl_fail(c, "the array needs a length");
    if (type == &pl_slot || type->element == &pl_slot) {
        if (length > IR_MAX_SLOTS - module->slot_count)
            pl_fail(c, "more slots than the limit of %d", IR_MAX_SLOTS);
        value.address = pl_number(module->slot_count);
        module->slot_count += length;
    } else if (!netil_add_counter(module, node->name, type->element ? NV_MAX(length, 1) : 0,
                                  c->unit->error)) {
        pl_escape_at(c->unit, c->place);
    }
    value.words = pl_scalar(c, type, value.address).words;
    return value;
}

static struct pl_value state(struct pl_compiler *c, const struct pl_node *node) {
    bool is_inferred = node->a && node->a->kind == PL_NEW && node->a->type->list;
    const struct pl_type *type = pl_type_of(c, node->type);
    type = type == &pl_any && is_inferred ? pl_type_of(c, node->a->type) : type;
    const struct pl_type *element = type->kind == PL_IS_ARRAY ? type->element : type;
    pl_visit(c, node->place);
    if (node->b && type != &pl_timer)
        pl_fail(c, "only a timer and a stream of the constructor have a handler");
    if (type->kind == PL_IS_COPROCESSOR)
        return pl_declare_coprocessor(c, node, type);
    if (type->kind == PL_IS_ARRAY && type->length == PL_ANY_LENGTH && node->a)
        type = pl_evaluate_constant(c, node->a, type).type;
    if (element->widths)
        return in_data_memory(c, node->name, type);
    if (node->a)
        pl_fail(c, "%s takes no initial value", type->name);
    if (type == &pl_timer)
        return timer(c, node);
    if (type == &pl_stream)
        return pl_scalar(c, type, pl_number(PL_NO_PORT));
    if (element != &pl_counter && element != &pl_slot)
        pl_fail(c, "%s cannot be kept as state%s", type->name,
                type == &pl_packet ? "; a Slot holds a packet" : "");
    return counters_or_slots(c, node, type);
}

static struct pl_value define(struct pl_compiler *c, const struct pl_node *node,
                              const struct pl_type *unused) {
    (void)unused;
    if (node->kind == PL_VARIABLE)
        return state(c, node);
    if (node->kind != PL_CONSTANT && node->kind != PL_PARAMETER)
        return (struct pl_value){&pl_type_name, .named = pl_define_type(c, node)};
    if (node->b || (node->kind == PL_CONSTANT && !node->a))
        pl_fail(c, "expected '=' and a value after '%s'", node->name);
    return node->kind == PL_PARAMETER ? pl_read_parameter(c, node)
                                      : constant(c, node->a, pl_type_of(c, node->type));
}

struct pl_value pl_resolve(struct pl_compiler *c, struct pl_symbol *symbol) {
    if (symbol->value.type)
        return symbol->value;
    if (symbol->is_resolving)
        pl_fail(c, "'%s' depends on itself", symbol->name);
    if (symbol->stream)
        pl_fail(c, "a stream cannot be used outside a function");
    struct pl_place place = c->place;
    bool ignored_faults = c->ignores_faults;
    c->ignores_faults = false;
    symbol->is_resolving = true;
    symbol->value = compute(c, symbol->declaration, NULL, NULL, define);
    c->ignores_faults = ignored_faults;
    pl_visit(c, place);
    return symbol->value;
}

static void initialise(struct pl_compiler *c, struct pl_value target,
                       const struct pl_node *initial) {
    struct pl_value value = pl_evaluate_constant(c, initial, target.type);
    if (target.type->kind != PL_IS_ARRAY)
        pl_store(c, target, value);
    else if (value.home == PL_IN_RODATA)
        pl_apply(c, "idcopy", 0, value.address, target.address,
                 pl_number(pl_size_of(c, target.type)));
    else
        pl_fail(c, "an array starts as a constant array or a list in braces");
}

void pl_resolve_globals(struct pl_compiler *c) {
    pl_each (node, c->program->declarations) {
        bool is_type = node->kind == PL_ENUM || node->kind == PL_RECORD;
        if (node->place.file->is_builtin ||
            (!is_type && node->kind != PL_VARIABLE && node->kind != PL_CONSTANT &&
             node->kind != PL_PARAMETER))
            continue;
        pl_visit(c, node->place);
        struct pl_value value = pl_resolve(
            c, pl_find_global(c, node->name, is_type ? PL_TYPE_SYMBOL : PL_VALUE_SYMBOL, NULL));
        if (node->kind == PL_VARIABLE && node->a && value.home == PL_IN_DATA)
            initialise(c, value, node->a);
    }
}
