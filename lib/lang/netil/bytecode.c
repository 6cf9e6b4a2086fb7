/* The .nvm file. docs/bytecode.md gives the format. */
#include "base/checksum.h"
#include "base/packet.h"
#include "base/wire.h"
#include "lang/netil/module.h"

#include <string.h>

static const char magic[8] = {'\x89', 'N', 'V', 'M', '\r', '\n', '\x1a', '\n'};

enum {
    VERSION = 1,
    HEADER_SIZE = sizeof magic + 3 * sizeof(uint32_t),
    MAX_MNEMONICS = 1024,
};

_Static_assert(IR_PUSH_INPUT == 0 && IR_PUSH_OUTPUT == 1 && IR_PULL_INPUT == 2 &&
                   IR_PULL_OUTPUT == 3 && IR_ON_INIT == 0 && IR_ON_PUSH == 1 && IR_ON_PULL == 2 &&
                   IR_ON_TIMER == 3 && IR_FILE_SHIFT == 25,
               "stored bytecode holds these numbers");

/* The mnemonics that one file uses; its instructions refer to them by position. */
struct vocabulary {
    const struct netil_opcode *opcodes[MAX_MNEMONICS];
    uint32_t count;
};

static uint32_t position_in(struct vocabulary *vocabulary, const struct netil_opcode *opcode) {
    for (uint32_t i = 0; i < vocabulary->count; i++)
        if (vocabulary->opcodes[i] == opcode)
            return i;
    vocabulary->opcodes[vocabulary->count] = opcode;
    return vocabulary->count++;
}

static void put_handler(const struct netil_handler *handler, struct vocabulary *vocabulary,
                        nv_buffer *out) {
    nv_wire_put_u32(out, handler->locals);
    nv_wire_put_u32(out, handler->max_stack);
    nv_wire_put_u32(out, handler->cases.count);
    nv_each (option, &handler->cases) {
        nv_wire_put_u32(out, option->key);
        nv_wire_put_u32(out, option->target);
    }
    nv_wire_put_u32(out, handler->code.count);
    nv_each (insn, &handler->code) {
        nv_wire_put_u32(out, position_in(vocabulary, insn->opcode));
        for (size_t i = 0; i < NV_COUNT(insn->operands); i++)
            nv_wire_put_u32(out, insn->operands[i]);
        nv_wire_put_u32(out, insn->line);
        nv_wire_put_u32(out, insn->column);
    }
}

static void put_timers_and_coprocessors(const struct netil_module *module, nv_buffer *out) {
    nv_wire_put_u32(out, module->timer_count);
    for (uint32_t i = 0; i < module->timer_count; i++)
        nv_wire_put_u32(out, module->timer_periods[i]);
    nv_wire_put_u32(out, module->coprocessors.count);
    nv_each (use, &module->coprocessors) {
        nv_wire_put_string(out, use->name.text);
        nv_wire_put_string(out, use->type.text);
        nv_wire_put_u32(out, use->line);
        nv_wire_put_u32(out, use->column);
        nv_wire_put_u32(out, use->parameter_count);
        for (uint32_t i = 0; i < use->parameter_count; i++) {
            nv_wire_put_string(out, use->parameters[i].name.text);
            bool is_json = use->parameters[i].is_json;
            nv_wire_put_u32(out, is_json ? 0 : use->parameters[i].value);
            nv_wire_put_string(out, is_json ? module->texts.items + use->parameters[i].value : "");
        }
    }
}

static void put_resources(const struct netil_module *module, nv_buffer *out) {
    nv_wire_put_u32(out, module->slot_count);
    nv_wire_put_u32(out, module->counters.count);
    nv_each (counter, &module->counters) {
        nv_wire_put_string(out, counter->name);
        nv_wire_put_u32(out, counter->length);
    }
    nv_wire_put_u32(out, module->handovers.count);
    nv_each (handover, &module->handovers) {
        nv_wire_put_u32(out, handover->output);
        nv_wire_put_u32(out, handover->input);
        nv_wire_put_u32(out, handover->replica);
    }
    nv_wire_put_u32(out, module->steerings.count);
    nv_each (steering, &module->steerings) {
        nv_wire_put_u32(out, steering->input);
        nv_wire_put_string(out, steering->key.text);
    }
}

static void put_kept(const struct netil_module *module, nv_buffer *out) {
    nv_wire_put_u32(out, module->keep_key);
    nv_wire_put_u32(out, module->has_reload_timer);
    nv_wire_put_u32(out, module->kept.count);
    nv_each (variable, &module->kept) {
        nv_wire_put_string(out, variable->name.text);
        nv_wire_put_u32(out, variable->address);
        nv_wire_put_u32(out, variable->size);
        nv_wire_put_u32(out, variable->shape);
    }
}

static void put_body(const struct netil_module *module, nv_buffer *out) {
    nv_wire_put_string(out, module->name.text);
    nv_wire_put_string(out, module->fault_reason.text);
    nv_wire_put_u32(out, module->data_size);
    nv_wire_put_u32(out, module->info_size);
    nv_wire_put_bytes(out, module->rodata.items, module->rodata.count);
    nv_wire_put_u32(out, module->ports.count);
    nv_each (port, &module->ports) {
        nv_wire_put_string(out, port->name);
        nv_wire_put_u32(out, port->kind);
    }
    nv_wire_put_u32(out, module->reasons.count);
    nv_each (reason, &module->reasons)
        nv_wire_put_string(out, reason->text);
    put_timers_and_coprocessors(module, out);
    put_resources(module, out);
    put_kept(module, out);
    size_t main_name = strlen(module->source_name.items);
    nv_wire_put_bytes(out, module->source_name.items + main_name,
                      module->source_name.count - main_name);

    struct vocabulary vocabulary = {0};
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++)
        nv_each (insn, &module->handlers[kind].code)
            position_in(&vocabulary, insn->opcode);
    nv_wire_put_u32(out, vocabulary.count);
    for (uint32_t i = 0; i < vocabulary.count; i++)
        nv_wire_put_string(out, vocabulary.opcodes[i]->mnemonic);
    nv_wire_put_u32(out, IR_HANDLER_COUNT);
    for (int kind = 0; kind < IR_HANDLER_COUNT; kind++)
        put_handler(&module->handlers[kind], &vocabulary, out);
}

void netil_write_bytecode(const struct netil_module *module, nv_buffer *bytes) {
    nv_buffer body = {0};
    put_body(module, &body);
    nv_buffer_append(bytes, magic, sizeof magic);
    nv_wire_put_u32(bytes, VERSION);
    nv_wire_put_u32(bytes, nv_crc32(0, body.items, body.count));
    nv_wire_put_bytes(bytes, body.items, body.count);
    bytes->failed |= body.failed;
    nv_buffer_free(&body);
}

/* Names are printed as source text, so they must be what source text allows. */
static void get_name(struct nv_wire_reader *in, struct netil_name *name, bool optional) {
    nv_wire_get_string(in, name->text, sizeof name->text);
    in->failed |= !netil_is_name(name->text) && (*name->text || !optional);
}

static void get_declarations(struct nv_wire_reader *in, struct netil_module *module) {
    get_name(in, &module->name, true);
    get_name(in, &module->fault_reason, true);
    module->data_size = nv_wire_get_at_most(in, IR_MAX_MEMORY);
    module->info_size = nv_wire_get_at_most(in, NV_INFO_SIZE);
    uint32_t size;
    const char *rodata = nv_wire_get_bytes(in, &size);
    nv_buffer_append(&module->rodata, rodata, size);
    struct netil_name name;
    for (uint32_t left = nv_wire_get_at_most(in, IR_MAX_PORTS); left; left--) {
        get_name(in, &name, false);
        uint32_t kind = nv_wire_get_at_most(in, IR_PORT_KIND_COUNT - 1);
        nv_each (port, &module->ports)
            in->failed |=
                strcmp(port->name, name.text) == 0 && ir_is_input(port->kind) == ir_is_input(kind);
        netil_add_port(module, name.text, kind);
    }
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_REASONS); left; left--) {
        get_name(in, &name, false);
        nv_push(&module->reasons, name);
    }
}

static void get_timers_and_coprocessors(struct nv_wire_reader *in, struct netil_module *module) {
    module->timer_count = nv_wire_get_at_most(in, IR_MAX_TIMERS);
    for (uint32_t i = 0; i < module->timer_count; i++)
        module->timer_periods[i] = nv_wire_get_u32(in);
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_COPROCESSORS); left; left--) {
        struct netil_coprocessor use = {0};
        get_name(in, &use.name, false);
        nv_each (other, &module->coprocessors)
            in->failed |= strcmp(other->name.text, use.name.text) == 0;
        get_name(in, &use.type, true);
        use.line = nv_wire_get_u32(in);
        use.column = nv_wire_get_u32(in);
        use.parameter_count = nv_wire_get_at_most(in, *use.type.text ? NETIL_MAX_PARAMETERS : 0);
        for (uint32_t i = 0; i < use.parameter_count; i++) {
            get_name(in, &use.parameters[i].name, false);
            use.parameters[i].value = nv_wire_get_u32(in);
            uint32_t size;
            const char *json = nv_wire_get_bytes(in, &size);
            struct nv_error unused;
            in->failed |= size && !netil_set_json(module, &use.parameters[i], json, size, &unused);
        }
        nv_push(&module->coprocessors, use);
    }
}

static void get_resources(struct nv_wire_reader *in, struct netil_module *module) {
    struct nv_error unused;
    struct netil_name name;
    module->slot_count = nv_wire_get_at_most(in, IR_MAX_SLOTS);
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_COUNTER_NAMES); left; left--) {
        get_name(in, &name, false);
        uint32_t length = nv_wire_get_u32(in);
        in->failed |= !netil_add_counter(module, name.text, length, &unused);
    }
    for (uint32_t left = nv_wire_get_at_most(in, IR_MAX_PORTS); left; left--) {
        struct netil_handover handover = {.output = nv_wire_get_u32(in)};
        handover.input = nv_wire_get_u32(in);
        handover.replica = nv_wire_get_at_most(in, UINT8_MAX);
        in->failed |= !netil_add_handover(module, handover, &unused);
    }
    for (uint32_t left = nv_wire_get_at_most(in, IR_MAX_PORTS); left; left--) {
        uint32_t input = nv_wire_get_u32(in);
        get_name(in, &name, false);
        in->failed |= !netil_add_steering(module, input, name.text, &unused);
    }
}

static void get_kept(struct nv_wire_reader *in, struct netil_module *module) {
    module->keep_key = nv_wire_get_u32(in);
    module->has_reload_timer = nv_wire_get_at_most(in, 1);
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_KEPT); left; left--) {
        struct netil_kept variable;
        get_name(in, &variable.name, false);
        variable.address = nv_wire_get_u32(in);
        variable.size = nv_wire_get_u32(in);
        variable.shape = nv_wire_get_u32(in);
        nv_push(&module->kept, variable);
    }
}

static void get_handler(struct nv_wire_reader *in, const struct vocabulary *vocabulary,
                        struct netil_handler *handler) {
    handler->locals = nv_wire_get_at_most(in, NETIL_MAX_LOCALS);
    handler->max_stack = nv_wire_get_u32(in);
    in->failed |= handler->max_stack > NETIL_MAX_STACK && handler->max_stack != NETIL_UNSET;
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_CASES); left; left--) {
        struct ir_case option = {.key = nv_wire_get_u32(in)};
        option.target = nv_wire_get_u32(in);
        nv_push(&handler->cases, option);
    }
    for (uint32_t left = nv_wire_get_at_most(in, NETIL_MAX_INSTRUCTIONS); left; left--) {
        uint32_t position = nv_wire_get_u32(in);
        in->failed |= position >= vocabulary->count;
        if (in->failed)
            return;
        struct netil_insn insn = {.opcode = vocabulary->opcodes[position]};
        for (size_t i = 0; i < NV_COUNT(insn.operands); i++)
            insn.operands[i] = nv_wire_get_u32(in);
        insn.line = nv_wire_get_u32(in);
        insn.column = nv_wire_get_u32(in);
        nv_push(&handler->code, insn);
    }
}

static bool get_body(struct nv_wire_reader *in, struct netil_module *module,
                     struct nv_error *error) {
    get_declarations(in, module);
    get_timers_and_coprocessors(in, module);
    get_resources(in, module);
    get_kept(in, module);
    uint32_t size;
    const char *imports = nv_wire_get_bytes(in, &size);
    in->failed |= size && *imports;
    nv_buffer_append(&module->source_name, imports, in->failed ? 0 : size);
    struct vocabulary vocabulary = {.count = nv_wire_get_at_most(in, MAX_MNEMONICS)};
    for (uint32_t i = 0; i < vocabulary.count; i++) {
        char mnemonic[NV_NAME_SIZE];
        nv_wire_get_string(in, mnemonic, sizeof mnemonic);
        vocabulary.opcodes[i] = netil_find_opcode(mnemonic);
        if (!vocabulary.opcodes[i] && !in->failed)
            return nv_fail(error, "the instruction '%s' needs a newer netvm", mnemonic);
    }
    uint32_t handlers = nv_wire_get_at_most(in, IR_HANDLER_COUNT);
    for (uint32_t kind = 0; kind < handlers; kind++)
        get_handler(in, &vocabulary, &module->handlers[kind]);
    if (in->failed || in->offset != in->size)
        return nv_fail(error, "the bytecode is damaged near byte %zu", in->offset);
    return !netil_out_of_memory(module) || nv_fail_memory(error);
}

static bool get_file(struct nv_wire_reader *in, struct netil_module *module,
                     struct nv_error *error) {
    if (in->size < HEADER_SIZE || memcmp(in->bytes, magic, sizeof magic) != 0)
        return nv_fail(error, "not netvm bytecode; `netvm compile --emit bytecode` makes it");
    in->offset = sizeof magic;
    uint32_t version = nv_wire_get_u32(in);
    uint32_t crc = nv_wire_get_u32(in);
    uint32_t size = nv_wire_get_u32(in);
    if (version != VERSION)
        return nv_fail(error, "the bytecode has version %u; this netvm reads version %d", version,
                       VERSION);
    if (size != in->size - HEADER_SIZE)
        return nv_fail(error, "the bytecode is damaged: it has %zu bytes, not the %zu it announces",
                       in->size, (size_t)size + HEADER_SIZE);
    if (crc != nv_crc32(0, in->bytes + HEADER_SIZE, size))
        return nv_fail(error, "the bytecode is damaged: its checksum is wrong");
    return get_body(in, module, error);
}

bool netil_read_bytecode(const char *bytes, size_t size, struct netil_module *module,
                         struct nv_error *error) {
    struct nv_wire_reader in = {.bytes = bytes, .size = size};
    return get_file(&in, module, error) || nv_fail_in(error, "%s", module->source_name.items);
}
