/* The constructor's parameters, which are the NetPE's ports. */
#include "lang/phonepl/compiler.h"

#include <string.h>

void pl_declare_streams(struct pl_compiler *c) {
    pl_each (parameter, c->program->constructor->list) {
        pl_visit(c, parameter->place);
        if (c->stream_count == IR_MAX_PORTS)
            pl_fail(c, "more ports than the limit of %d", IR_MAX_PORTS);
        struct pl_stream *stream = &c->streams[c->stream_count++];
        stream->symbol = pl_add_global(c, parameter, PL_VALUE_SYMBOL);
        stream->symbol->stream = stream;
    }
}

void pl_note_stream_use(struct pl_compiler *c, const struct pl_symbol *symbol) {
    if (symbol->stream && !c->is_steering)
        c->program->is_output[symbol->stream - c->streams] = true;
}

static uint32_t add_port(struct pl_compiler *c, const char *name, enum ir_port_kind kind) {
    if (c->module->ports.count == IR_MAX_PORTS)
        pl_fail(c, "more ports than the limit of %d; a stream that goes both ways is two",
                IR_MAX_PORTS);
    nv_each (port, &c->module->ports)
        if (port->kind == kind && strcmp(port->name, name) == 0)
            pl_fail(c, "two ports are named '%s'", name);
    return netil_add_port(c->module, name, kind);
}

static void take_names(struct pl_compiler *c, struct pl_value list, const char **names,
                       uint32_t count) {
    void *member = json_object_iter(list.json);
    for (uint32_t i = 0; i < count; i++, member = json_object_iter_next(list.json, member)) {
        const char *name =
            member ? json_object_iter_key(member) : json_string_value(json_array_get(list.json, i));
        if (!name || !netil_is_name(name) || strlen(name) >= NV_NAME_SIZE)
            pl_refuse(c, pl_format(c->unit,
                                   "%s%s'%.128s' cannot name a port: use letters, digits and _",
                                   list.parameter ? list.parameter : "", list.parameter ? ": " : "",
                                   name ? name : ""));
        names[i] = name;
    }
}

/* The names of an array's ports: numbered, or taken from a parameter. */
static const char **name_ports(struct pl_compiler *c, struct pl_stream *stream, bool is_shards) {
    const struct pl_node *size = stream->symbol->declaration->type->b;
    struct pl_value list =
        size ? pl_unwrap(c, pl_evaluate_constant(c, size, &pl_any)) : PL_VOID_VALUE;
    bool is_named = list.type == &pl_json || list.type->element == &pl_string;
    if (!size && !is_shards)
        pl_fail(c, "an array of streams needs a length, or a parameter that names them");
    size_t count = is_shards  ? NV_MAX(c->program->options->replicas, 1)
                   : is_named ? json_array_size(list.json) + json_object_size(list.json)
                              : pl_constant_number(c, list);
    if (count > IR_MAX_PORTS)
        pl_fail(c, "more ports than the limit of %d", IR_MAX_PORTS);
    stream->count = (uint32_t)count;
    const char **names = pl_allocate(c->unit, count, sizeof *names);
    for (uint32_t i = 0; i < count; i++)
        names[i] = pl_format(c->unit, "%s%u", stream->symbol->name, i);
    if (is_named)
        take_names(c, list, names, stream->count);
    return names;
}

static void add_ports(struct pl_compiler *c, struct pl_stream *stream) {
    const struct pl_node *node = stream->symbol->declaration;
    bool is_array = node->type->kind == PL_ARRAY_OF;
    const struct pl_type *type = pl_type_of(c, is_array ? node->type->a : node->type);
    bool is_shards = type == &pl_shards && !is_array;
    if ((type != &pl_stream && !is_shards) || node->a)
        pl_fail(c, "the constructor's parameters are streams; a setting is declared with 'param'");
    pl_visit(c, node->place);
    if (is_shards && !node->b)
        pl_fail(c, "Shards need a handler: write Shards %s > function", node->name);
    stream->count = 1;
    const char *const *names =
        is_array || is_shards ? name_ports(c, stream, is_shards) : &node->name;
    pl_visit(c, node->place);
    stream->first_input = c->module->ports.count;
    stream->inputs = is_shards ? 1 : node->b ? stream->count : 0;
    for (uint32_t i = 0; i < stream->inputs; i++)
        add_port(c, is_shards ? node->name : names[i], IR_PUSH_INPUT);
    /* The first pass has yet to learn whether an input is an output too. */
    bool is_output = !node->b || c->is_surveying || c->program->is_output[stream - c->streams];
    struct pl_value value = pl_scalar(c, &pl_stream, pl_number(c->module->ports.count));
    for (uint32_t i = 0; is_output && i < stream->count; i++) {
        struct netil_handover handover = {add_port(c, names[i], IR_PUSH_OUTPUT),
                                          stream->first_input, i};
        if (is_shards && !netil_add_handover(c->module, handover, c->unit->error))
            pl_escape_at(c->unit, c->place);
    }
    if (is_array || is_shards)
        value =
            (struct pl_value){pl_array_of(c, &pl_stream, stream->count), .address = value.words[0]};
    value.number = node->b && !is_shards ? stream->first_input + 1 : 0;
    stream->symbol->value = value;
}

void pl_add_ports(struct pl_compiler *c) {
    for (uint32_t i = 0; i < c->stream_count; i++)
        add_ports(c, &c->streams[i]);
}

/* The paper's `main` makes the one object, from one stream for each parameter. */
void pl_check_main(struct pl_compiler *c) {
    const struct pl_node *class = c->program->class;
    pl_visit(c, class->place);
    const struct pl_symbol *symbol = pl_find_global(c, "main", PL_FUNCTION_SYMBOL, NULL);
    if (!symbol || symbol->declaration->list)
        return;
    const struct pl_node *statement = symbol->declaration->a->list;
    const struct pl_node *made =
        statement && !statement->next && statement->kind == PL_EVALUATE ? statement->a : NULL;
    bool is_usual = made && made->kind == PL_NEW && made->type->kind == PL_NAME &&
                    strcmp(made->type->name, class->name) == 0 &&
                    pl_count(made->list) == c->stream_count;
    pl_each (argument, is_usual ? made->list : NULL)
        is_usual &= argument->kind == PL_NEW && argument->type->kind == PL_NAME &&
                    pl_is_stream_class(argument->type->name);
    pl_visit(c, symbol->declaration->place);
    if (!is_usual)
        pl_fail(c,
                "main() may be left out; if not, it holds just new %s(...) with a new NetStream1() "
                "or the like for each of the %u streams",
                class->name, c->stream_count);
}

static void send_to_any(struct pl_compiler *c, struct pl_word port, const char *mnemonic) {
    uint32_t keys[IR_MAX_PORTS];
    struct pl_label labels[IR_MAX_PORTS + 1];
    struct pl_label *targets[IR_MAX_PORTS + 1];
    uint32_t count = 0;
    for (uint32_t i = 0; i < c->module->ports.count; i++)
        if (c->module->ports.items[i].kind == IR_PUSH_OUTPUT)
            keys[count++] = i;
    for (uint32_t i = 0; i <= count; i++) {
        labels[i] = pl_new_label(c);
        targets[i] = &labels[i];
    }
    struct pl_label done = pl_new_label(c);
    bool was_reachable = c->is_reachable;
    pl_switch(c, port, keys, targets, count);
    for (uint32_t i = 0; i < count; i++) {
        pl_place_label(c, &labels[i]);
        pl_put(c, mnemonic, keys[i]);
        pl_jump(c, &done);
    }
    pl_place_label(c, &labels[count]);
    pl_end_handler(c, "fault", "index_bounds");
    pl_place_label(c, &done);
    c->is_reachable = was_reachable;
}

static struct pl_value put(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_word port = pl_unwrap(c, arguments.values[0]).words[0];
    if (pl_is_number(port, PL_NO_PORT) && c->is_reachable)
        pl_fail(c, "the constructor stores no stream in this field");
    struct pl_packet_use use =
        pl_use_packet(c, pl_convert(c, arguments.values[1], &pl_packet), PL_AT_SEND);
    if (use.facts.is_last)
        pl_make_whole(c, &use);
    else
        pl_push_packet(c, &use);
    if (!use.facts.is_last) {
        c->may_share = true;
        pl_set(c, c->has_shared, pl_number(1));
    }
    const char *mnemonic = use.facts.is_last ? "pkt.put" : "pkt.sendpart";
    const struct ir_port *ports = c->module->ports.items;
    if (!port.is_local && port.number < c->module->ports.count &&
        ports[port.number].kind == IR_PUSH_OUTPUT)
        pl_put(c, mnemonic, port.number);
    else
        send_to_any(c, port.is_local ? port : pl_snapshot(c, port), mnemonic);
    return PL_VOID_VALUE;
}

static struct pl_value steer_by(struct pl_compiler *c, struct pl_arguments arguments) {
    struct pl_value stream = arguments.values[0];
    const char *key = pl_convert(c, arguments.values[1], &pl_string).text;
    bool is_array = stream.type->element == &pl_stream;
    if (!c->is_starting || !stream.number || !pl_is_constant(stream) ||
        (!is_array && stream.type != &pl_stream))
        pl_fail(c, "steer_by() is for the constructor to call on an input");
    for (uint32_t i = 0; c->is_reachable && i < (is_array ? stream.type->length : 1); i++)
        if (!netil_add_steering(c->module, stream.number - 1 + i, key, c->unit->error))
            pl_escape_at(c->unit, c->place);
    return PL_VOID_VALUE;
}

const struct pl_builtin pl_stream_builtins[] = {
    {"put", PL_KIND(STREAM), 2, 2, put},
    {"steer_by", PL_KIND(STREAM) | PL_KIND(ARRAY), 2, 2, steer_by},
    {0},
};
