/* Coprocessor types: their parameters, and values in their registers. */
#include "lang/phonepl/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void pl_bind_type_arguments(struct pl_compiler *c, const struct pl_type *coprocessor) {
    for (uint32_t i = 0; i < coprocessor->length; i++)
        pl_add_local(c, coprocessor->fields[i].name,
                     (struct pl_value){&pl_type_name, .named = coprocessor->fields[i].type})
            ->class
            = PL_TYPE_SYMBOL;
}

static void set_parameter(struct pl_compiler *c, struct netil_parameter *parameter, json_t *json) {
    json_int_t number = json_is_integer(json) ? json_integer_value(json) : -1;
    if (number >= 0 && number <= UINT32_MAX) {
        parameter->value = (uint32_t)number;
        return;
    }
    char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
    bool is_set = text ? netil_set_json(c->module, parameter, text, strlen(text), c->unit->error)
                       : nv_fail_memory(c->unit->error);
    free(text);
    if (!is_set)
        pl_escape_at(c->unit, c->place);
}

static void add_parameters(struct pl_compiler *c, struct netil_coprocessor *use,
                           const struct pl_node *list) {
    pl_each (argument, list) {
        pl_visit(c, argument->place);
        if (argument->kind != PL_LABELLED || argument->a->kind != PL_NAME)
            pl_fail(c, "a coprocessor's parameters are named, as in capacity: 4096");
        const char *name = argument->a->name;
        struct pl_value value =
            pl_evaluate_constant(c, argument->b, argument->b->kind == PL_LIST ? &pl_json : &pl_any);
        json_t *json = pl_to_json(c, value);
        if (strcmp(name, "type") == 0 && !*use->type.text && value.type == &pl_string &&
            netil_is_name(value.text)) {
            snprintf(use->type.text, sizeof use->type.text, "%s", value.text);
            continue;
        }
        for (uint32_t i = 0; i < use->parameter_count; i++)
            if (strcmp(use->parameters[i].name.text, name) == 0)
                pl_fail(c, "'%s' is given already", name);
        if (!json)
            continue;
        if (use->parameter_count == NETIL_MAX_PARAMETERS)
            pl_fail(c, "more parameters than the limit of %d", NETIL_MAX_PARAMETERS);
        struct netil_parameter *parameter = &use->parameters[use->parameter_count++];
        snprintf(parameter->name.text, sizeof parameter->name.text, "%s", name);
        if (value.parameter && c->program->options->params_place)
            snprintf(parameter->origin.text, sizeof parameter->origin.text, "%s", value.parameter);
        set_parameter(c, parameter, json);
    }
}

struct pl_value pl_declare_coprocessor(struct pl_compiler *c, const struct pl_node *declaration,
                                       const struct pl_type *type) {
    const struct pl_node *made = declaration->a;
    struct netil_coprocessor *use = pl_allocate(c->unit, 1, sizeof *use);
    use->line = c->emitter->line;
    use->column = c->emitter->column;
    snprintf(use->name.text, sizeof use->name.text, "%s", declaration->name);
    if (type->length != pl_count(type->declaration->a))
        pl_fail(c, "%s takes %u type arguments", type->name, pl_count(type->declaration->a));
    if (made && (made->kind != PL_NEW || !pl_same_type(pl_type_of(c, made->type), type)))
        pl_fail(c, "expected new %s(...)", type->name);
    pl_bind_type_arguments(c, type);
    add_parameters(c, use, type->declaration->b);
    c->frame->scope = NULL;
    if (!*use->type.text)
        pl_fail_at(c->unit, type->declaration->place,
                   "the coprocessor needs a type, as in (type: \"exact\")");
    add_parameters(c, use, made ? made->list : NULL);
    pl_visit(c, declaration->place);
    if (c->module->coprocessors.count == NETIL_MAX_COPROCESSORS)
        pl_fail(c, "more coprocessors than the limit of %d", NETIL_MAX_COPROCESSORS);
    nv_push(&c->module->coprocessors, *use);
    return (struct pl_value){type, .number = c->module->coprocessors.count - 1};
}

/* One past the last word that shares a register with word `first`. */
static uint32_t end_of_register(const struct pl_type *type, uint32_t first) {
    uint32_t end = first;
    for (uint32_t bytes = 0; end < type->words && bytes + type->widths[end] <= sizeof(uint32_t);
         end++)
        bytes += type->widths[end];
    return end;
}

static const struct pl_type *plain_data(struct pl_compiler *c, const struct pl_type *type) {
    if (!type->widths)
        pl_fail(c, "a number, address, enum or record is needed here, not %s", type->name);
    return type;
}

uint32_t pl_pack(struct pl_compiler *c, struct pl_value value, struct pl_word *packed) {
    const struct pl_type *type = plain_data(c, value.type);
    uint32_t count = 0;
    for (uint32_t i = 0; i < type->words; count++) {
        packed[count] = pl_number(0);
        for (uint32_t end = end_of_register(type, i); i < end; i++)
            packed[count] = pl_compute(
                c, IR_OR, pl_compute_with(c, IR_SHL, packed[count], 8U * type->widths[i]),
                value.words[i]);
    }
    return count;
}

static uint32_t own_number(struct pl_compiler *c) {
    if (!c->frame->coprocessor)
        pl_fail(c, "this is for the functions inside a coprocessor type");
    return c->frame->coprocessor->number;
}

static const struct pl_type *register_type(struct pl_compiler *c, struct pl_value argument) {
    return plain_data(c, argument.named ? argument.named : argument.type);
}

static struct pl_value count_words(struct pl_compiler *c, struct pl_arguments arguments) {
    const struct pl_type *type = register_type(c, arguments.values[0]);
    uint32_t count = 0;
    for (uint32_t i = 0; i < type->words; i = end_of_register(type, i))
        count++;
    return pl_scalar(c, &pl_u32, pl_number(count));
}

static struct pl_value set_registers(struct pl_compiler *c, struct pl_arguments arguments) {
    uint32_t coprocessor = own_number(c);
    uint32_t next = pl_constant_number(c, arguments.values[0]);
    for (uint32_t i = 1; i < arguments.count; i++) {
        struct pl_word packed[PL_MAX_WORDS + 1];
        uint32_t count = pl_pack(c, arguments.values[i], packed);
        for (uint32_t word = 0; word < count; word++) {
            pl_push(c, packed[word]);
            pl_put_pair(c, "copro.out", coprocessor, next++);
        }
    }
    return PL_VOID_VALUE;
}

static struct pl_value registers(struct pl_compiler *c, struct pl_arguments arguments) {
    const struct pl_type *type = register_type(c, arguments.values[0]);
    uint32_t next = pl_constant_number(c, arguments.values[1]);
    struct pl_word *words = pl_new_words(c, type->words);
    for (uint32_t first = 0, end; first < type->words; first = end) {
        pl_put_pair(c, "copro.in", own_number(c), next++);
        struct pl_word packed = pl_pop(c);
        if (type == &pl_bool)
            return pl_scalar(c, type, pl_lesser(c, packed, pl_number(1)));
        end = end_of_register(type, first);
        for (uint32_t i = end, shift = 0; i-- > first; shift += 8U * type->widths[i])
            words[i] = pl_compute_with(c, IR_AND, pl_compute_with(c, IR_SHR, packed, shift),
                                       UINT32_MAX >> (32 - 8 * type->widths[i]));
    }
    return (struct pl_value){type, .words = words};
}

static struct pl_value invoke(struct pl_compiler *c, struct pl_arguments arguments) {
    uint32_t coprocessor = own_number(c);
    uint32_t operation = pl_constant_number(c, arguments.values[0]);
    struct pl_value result = PL_VOID_VALUE;
    if (arguments.count > 1) {
        struct pl_value packet = pl_convert(c, arguments.values[1], &pl_packet);
        struct pl_packet_use use =
            pl_use_packet(c, packet, arguments.is_statement ? PL_AT_COPY : PL_AT_RESHAPE);
        if (arguments.is_statement && !use.facts.is_whole)
            pl_fail(c, "a coprocessor sees the mbuf, so no older packet or header may be in use "
                       "after this packet was derived");
        if (!arguments.is_statement) {
            pl_require_last(c, use.facts, "invoke");
            result = pl_derived_packet(c, &use);
        }
    }
    pl_put_pair(c, "copro.invoke", coprocessor, operation);
    return result;
}

const struct pl_builtin pl_coprocessor_builtins[] = {
    {"words", 0, 1, 1, count_words},
    {"set_registers", 0, 2, UINT8_MAX, set_registers},
    {"registers", 0, 2, 2, registers},
    {"invoke", 0, 1, 2, invoke},
    {0},
};
