/* Choosing a function, and expanding it in place. */
#include "lang/phonepl/compiler.h"

#include <string.h>

enum {
    MAX_CALL_DEPTH = 32,
    MAX_ARGUMENTS = 64,
};

static const struct pl_builtin *const builtin_tables[] = {
    pl_general_builtins, pl_byte_builtins,   pl_packet_builtins,
    pl_header_builtins,  pl_stream_builtins, pl_coprocessor_builtins};

/* The next parse, in the callee, would overwrite the locals that a header is found in. */
static struct pl_value keep_header(struct pl_compiler *c, struct pl_value value) {
    if (pl_unless_optional(value.type)->kind != PL_IS_HEADER)
        return value;
    struct pl_word *words = pl_new_words(c, PL_HEADER_WORDS);
    for (uint32_t i = 0; i < PL_HEADER_WORDS; i++)
        words[i] = i >= PL_PACKET_WORDS && value.words[i].is_local ? pl_snapshot(c, value.words[i])
                                                                   : value.words[i];
    value.words = words;
    return value;
}

struct pl_arguments pl_evaluate_arguments(struct pl_compiler *c, const struct pl_value *first,
                                          const struct pl_node *list) {
    uint32_t count = pl_count(list) + 1;
    if (count > MAX_ARGUMENTS)
        pl_fail(c, "more arguments than the limit of %d", MAX_ARGUMENTS - 1);
    struct pl_arguments arguments = {.values =
                                         pl_allocate(c->unit, count, sizeof(struct pl_value))};
    if (first)
        arguments.values[arguments.count++] = keep_header(c, *first);
    pl_each (argument, list)
        arguments.values[arguments.count++] = keep_header(c, pl_evaluate(c, argument));
    return arguments;
}

/* What a function sees before its parameters are bound. */
static void enter(struct pl_compiler *c, struct pl_frame *frame, const struct pl_node *function,
                  const struct pl_value *coprocessor) {
    *frame = (struct pl_frame){.function = function,
                               .coprocessor = coprocessor,
                               .depth = c->frame->depth + 1,
                               .caller = c->frame};
    c->frame = frame;
    if (coprocessor)
        pl_bind_type_arguments(c, coprocessor->type);
}

static void check_depth(struct pl_compiler *c, const struct pl_node *function) {
    if (c->frame->depth >= MAX_CALL_DEPTH)
        pl_fail(c, "calls are nested deeper than the limit of %d", MAX_CALL_DEPTH);
    for (const struct pl_frame *frame = c->frame; frame; frame = frame->caller)
        if (frame->function == function)
            pl_fail(c, "'%s' calls itself, and Phonepl has no recursion", function->name);
}

static struct pl_value result_of(struct pl_compiler *c, const struct pl_frame *frame,
                                 uint32_t mark) {
    if (frame->result_type == &pl_void || (!frame->result.type && frame->result_type == &pl_any)) {
        pl_release_locals(c, mark);
        return PL_VOID_VALUE;
    }
    struct pl_value result =
        pl_load(c, frame->result.type ? frame->result : pl_zero(c, frame->result_type));
    bool is_wasteful = c->emitter->next_local > mark + result.type->words + PL_SPARE_LOCALS;
    return is_wasteful && !c->needs_constant ? pl_move_down(c, result, mark) : result;
}

struct pl_value pl_expand(struct pl_compiler *c, const struct pl_node *function,
                          const struct pl_value *coprocessor, struct pl_arguments arguments) {
    struct pl_place call = c->place;
    uint32_t mark = c->emitter->next_local;
    uint32_t kept_locals = c->kept_locals;
    struct pl_frame frame;
    check_depth(c, function);
    enter(c, &frame, function, coprocessor);
    frame.end = pl_new_label(c);
    frame.result_type = function->type ? pl_type_of(c, function->type) : &pl_void;
    const struct pl_node *parameter = function->list;
    for (uint32_t i = 0; i < arguments.count && parameter; i++, parameter = parameter->next) {
        const struct pl_type *type = pl_type_of(c, parameter->type);
        pl_visit(c, parameter->place);
        if (parameter->a || parameter->b)
            pl_fail(c, "a function's parameter has only a type and a name");
        pl_visit(c, call);
        pl_bind(c, parameter->name, pl_convert(c, arguments.values[i], type), NULL);
    }
    bool turns_cold = function->is_cold && !c->is_cold && c->notes && !c->needs_constant;
    if (turns_cold) {
        pl_put(c, "cold", 0);
        pl_note(c, PL_AT_COLD, PL_NO_HANDLE, PL_NO_HANDLE);
    }
    c->is_cold ^= turns_cold;
    pl_compile_statement(c, function->a);
    c->is_cold ^= turns_cold;
    pl_visit(c, function->place);
    if (c->is_reachable && frame.result_type != &pl_void)
        pl_fail(c, "'%s' can end without returning a value", function->name);
    c->is_reachable |= frame.has_returned;
    pl_place_label(c, &frame.end);
    c->frame = frame.caller;
    c->kept_locals = kept_locals;
    pl_visit(c, call);
    return result_of(c, &frame, mark);
}

void pl_compile_return(struct pl_compiler *c, const struct pl_node *node) {
    struct pl_frame *frame = c->frame;
    if (!frame->result_type)
        pl_fail(c, "'return' cannot leave a constant block");
    if (!node->a != (frame->result_type == &pl_void))
        pl_fail(c, node->a ? "'%s' returns nothing" : "'%s' has to return a value",
                frame->function->name);
    if (!node->a) {
        pl_jump(c, &frame->end);
        return;
    }
    struct pl_value value = pl_convert(c, pl_evaluate(c, node->a),
                                       frame->is_chosen ? frame->result.type : frame->result_type);
    if (!c->is_reachable) {
        frame->result = frame->result.type ? frame->result : value;
        return;
    }
    /* The only way out hands its value over as it is, so a constant stays one. */
    if (!frame->is_chosen && (!frame->choices || c->needs_constant)) {
        frame->result = value;
        frame->has_returned = true;
        c->is_reachable = false;
    } else {
        if (!frame->is_chosen) {
            frame->result = pl_new_variable(c, value.type);
            frame->result.is_outer = true;
            frame->is_chosen = true;
        }
        frame->result.is_outer &= value.is_outer || !value.handle;
        pl_store(c, frame->result, value);
        pl_jump(c, &frame->end);
    }
    c->kept_locals = NV_MAX(c->kept_locals, c->emitter->next_local);
}

/* What a call may mean, as far as the search has come. */
struct search {
    const struct pl_node *call;
    const struct pl_value *coprocessor;
    struct pl_arguments arguments;
    const struct pl_node *misfit; /* the latest function of that name */
    uint32_t misfits;
};

/* The position of the first argument that does not fit, or their count. */
static uint32_t count_fitting(struct pl_compiler *c, const struct search *search,
                              const struct pl_node *function, const struct pl_type **wanted) {
    struct pl_frame frame;
    uint32_t fitting = 0;
    enter(c, &frame, NULL, search->coprocessor);
    pl_each (parameter, function->list) {
        *wanted = pl_type_of(c, parameter->type);
        if (!pl_converts(search->arguments.values[fitting], *wanted))
            break;
        fitting++;
    }
    c->frame = frame.caller;
    pl_visit(c, search->call->place);
    return fitting;
}

static bool fits(struct pl_compiler *c, struct search *search, const struct pl_node *function) {
    const struct pl_type *wanted;
    uint32_t count = search->arguments.count;
    if (pl_count(function->list) == count && count_fitting(c, search, function, &wanted) == count)
        return true;
    search->misfit = function;
    search->misfits++;
    return false;
}

static const struct pl_node *find_method(struct pl_compiler *c, struct search *search) {
    const struct pl_node *methods = search->coprocessor->type->declaration->list;
    for (const struct pl_node *method = methods; method; method = method->next, c->steps++)
        if (strcmp(method->name, search->call->name) == 0 && pl_is_visible(c, method) &&
            fits(c, search, method))
            return method;
    search->coprocessor = search->misfits ? search->coprocessor : NULL;
    return NULL;
}

static const struct pl_builtin *find_builtin(const char *name, struct pl_arguments arguments,
                                             bool *is_known) {
    for (size_t i = 0; i < NV_COUNT(builtin_tables); i++) {
        for (const struct pl_builtin *builtin = builtin_tables[i]; builtin->name; builtin++) {
            if (strcmp(builtin->name, name) != 0)
                continue;
            *is_known = true;
            if (arguments.count >= builtin->least && arguments.count <= builtin->most &&
                (!builtin->first_kinds ||
                 builtin->first_kinds >> pl_unless_optional(arguments.values->type)->kind & 1))
                return builtin;
        }
    }
    return NULL;
}

static _Noreturn void unknown_function(struct pl_compiler *c, const struct search *search,
                                       const struct pl_value *receiver) {
    struct nv_suggestion suggestion = {.wanted = search->call->name};
    pl_each (method,
             receiver && receiver->type->declaration ? receiver->type->declaration->list : NULL)
        if (pl_is_visible(c, method))
            nv_suggestion_offer(&suggestion, method->name);
    pl_offer_symbols(c, PL_FUNCTION_SYMBOL, &suggestion);
    for (size_t i = 0; i < NV_COUNT(builtin_tables); i++)
        for (const struct pl_builtin *builtin = builtin_tables[i]; builtin->name; builtin++)
            nv_suggestion_offer(&suggestion, builtin->name);
    nv_suggestion_offer(&suggestion, receiver ? "with" : "drop");
    nv_error_set(c->unit->error, "unknown function '%s'", search->call->name);
    pl_fail_suggesting(c, &suggestion);
}

static _Noreturn void nothing_fits(struct pl_compiler *c, const struct search *search) {
    struct pl_arguments arguments = search->arguments;
    if (search->misfits == 1 && pl_count(search->misfit->list) == arguments.count) {
        const struct pl_type *wanted = &pl_void;
        uint32_t position = count_fitting(c, search, search->misfit, &wanted);
        pl_fail(c, "argument %u of '%s' has to be %s, not %s", position + 1, search->call->name,
                wanted->name, arguments.values[position].type->name);
    }
    nv_error_set(c->unit->error, "'%s' does not take (", search->call->name);
    for (uint32_t i = 0; i < arguments.count; i++)
        nv_error_append(c->unit->error, "%s%s", i ? ", " : "", arguments.values[i].type->name);
    nv_error_append(c->unit->error, ")");
    pl_escape_at(c->unit, c->place);
}

static struct pl_value call(struct pl_compiler *c, const struct pl_node *node,
                            const struct pl_value *receiver, struct pl_arguments arguments) {
    struct search search = {node, .arguments = arguments};
    bool is_method = receiver && receiver->type->kind == PL_IS_COPROCESSOR;
    search.coprocessor = is_method ? receiver : receiver ? NULL : c->frame->coprocessor;
    search.arguments.values += is_method;
    search.arguments.count -= is_method;
    const struct pl_node *method = search.coprocessor ? find_method(c, &search) : NULL;
    if (method)
        return pl_expand(c, method, search.coprocessor, search.arguments);
    if (is_method && search.misfits)
        nothing_fits(c, &search);
    search = (struct search){node, .arguments = arguments};
    bool is_known = false;
    const struct pl_builtin *builtin = find_builtin(node->name, arguments, &is_known);
    /* `out.put(p)` keeps its meaning whatever else the program calls `put`. */
    for (const struct pl_symbol *symbol = NULL;
         !(builtin && receiver && builtin->first_kinds) &&
         (symbol = pl_find_global(c, node->name, PL_FUNCTION_SYMBOL, symbol));)
        if (fits(c, &search, symbol->declaration))
            return pl_expand(c, symbol->declaration, NULL, arguments);
    if (builtin)
        return builtin->compile(c, arguments);
    if (!is_known && !search.misfits)
        unknown_function(c, &search, receiver);
    nothing_fits(c, &search);
}

struct pl_value pl_compile_call(struct pl_compiler *c, const struct pl_node *node,
                                bool is_statement) {
    struct pl_value receiver = PL_VOID_VALUE;
    if (node->a) {
        c->is_steering = strcmp(node->name, "steer_by") == 0;
        receiver = pl_evaluate(c, node->a);
        c->is_steering = false;
    }
    pl_visit(c, node->place);
    if (pl_holds_packet(receiver.type) && strcmp(node->name, "with") == 0)
        return pl_with(c, receiver, node->list);
    if (pl_unless_optional(receiver.type)->kind == PL_IS_HEADER && strcmp(node->name, "has") == 0)
        return pl_has_field(c, receiver, node);
    struct pl_arguments arguments =
        pl_evaluate_arguments(c, node->a ? &receiver : NULL, node->list);
    arguments.is_statement = is_statement;
    pl_visit(c, node->place);
    return call(c, node, node->a ? arguments.values : NULL, arguments);
}

struct pl_value pl_call_builtin_function(struct pl_compiler *c, const char *name, struct pl_value a,
                                         struct pl_value b) {
    const struct pl_symbol *symbol = pl_find_builtin_function(c, name);
    if (!symbol)
        pl_fail(c, "the built-in function '%s' is missing; install netvm again", name);
    return pl_expand(c, symbol->declaration, NULL,
                     (struct pl_arguments){(struct pl_value[]){a, b}, .count = 2});
}
