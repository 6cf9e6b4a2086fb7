#include "xdp/tables.h"

#include "base/memory.h"
#include "builtin.h"
#include "common/table_state.h"
#include "interp/interp.h"

#include <stdlib.h>

/* A site of the init handler, served from a JSON object. */
struct stand_in {
    struct xdp_table_call call;
    uint32_t writes, capacity;
    json_t *table;
};

bool xdp_is_table(const struct nv_coprocessor *coprocessor) {
    return coprocessor->descriptor == &nv_exact_coprocessor ||
           coprocessor->descriptor == &nv_lookup_coprocessor ||
           coprocessor->descriptor == &nv_lookupnew_coprocessor;
}

static const struct nv_table_settings *settings_of(const struct nv_node *node, uint32_t number) {
    return node->coprocessors[number]->settings;
}

struct xdp_table_call xdp_table_call_of(const struct nv_node *node, const struct ir_site *site) {
    const struct nv_coprocessor *coprocessor = node->coprocessors[site->coprocessor];
    const char *name = coprocessor->shape.operations[site->operation].name;
    struct nv_table_shape shape = settings_of(node, site->coprocessor)->shape;
    struct xdp_table_call call = {
        .action = !(site->effects & NETVM_CHANGES_STATE) ? XDP_TABLE_FIND
                  : strcmp(name, "clear") == 0           ? XDP_TABLE_CLEAR
                  : strcmp(name, "delete") == 0          ? XDP_TABLE_REMOVE
                                                         : XDP_TABLE_PUT,
        .key_words = shape.key_words,
        .value_words = shape.value_words,
        .value = shape.key_words,
        .status = shape.key_words + shape.value_words,
        .largest_first_word = UINT32_MAX,
    };
    /* Its registers are the value, the status, and a key that starts with its own length. */
    if (coprocessor->descriptor == &nv_lookup_coprocessor) {
        call.value = 0;
        call.status = 1;
        call.key = 2;
        call.keeps_value = true;
        call.largest_first_word = shape.key_words - 1;
    }
    return call;
}

uint32_t xdp_first_use(const struct nv_node *node, uint32_t number) {
    uint32_t first = 0;
    while (node->coprocessors[first] != node->coprocessors[number])
        first++;
    return first;
}

static bool put(json_t *table, const uint32_t *key, uint32_t key_words, const uint32_t *value,
                uint32_t value_words) {
    return !json_object_setn_new_nocheck(
        table, (const char *)key, key_words * sizeof *key,
        json_stringn_nocheck((const char *)value, value_words * sizeof *value));
}

static bool serve(void *user, struct netvm_call *made) {
    const struct stand_in *site = user;
    const struct xdp_table_call *call = &site->call;
    const uint32_t *key = made->registers + call->key;
    uint32_t *value = made->registers + call->value;
    size_t key_size = call->key_words * sizeof *key;
    const json_t *found = json_object_getn(site->table, (const char *)key, key_size);
    uint32_t status = found != NULL;
    if (call->action == XDP_TABLE_CLEAR) {
        json_object_clear(site->table);
    } else if (call->action == XDP_TABLE_REMOVE) {
        json_object_deln(site->table, (const char *)key, key_size);
    } else if (call->action == XDP_TABLE_PUT) {
        bool fits = found || json_object_size(site->table) < site->capacity;
        status = found ? NV_TABLE_REPLACED : fits ? NV_TABLE_ADDED : NV_TABLE_FULL;
        if (*key > call->largest_first_word ||
            (fits && !put(site->table, key, call->key_words, value, call->value_words)))
            return false;
    } else if (found) {
        memcpy(value, json_string_value(found), call->value_words * sizeof *value);
    } else if (!call->keeps_value) {
        memset(value, 0, call->value_words * sizeof *value);
    }
    if (site->writes >> call->status & 1)
        made->registers[call->status] = status;
    return true;
}

static bool fill_tables(struct xdp_start *start, const struct nv_node *node) {
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++) {
        if (!xdp_is_table(node->coprocessors[i]) || xdp_first_use(node, i) != i)
            continue;
        const struct nv_table_settings *settings = settings_of(node, i);
        struct nv_table_shape shape = settings->shape;
        if (!(start->tables[i] = json_object()))
            return false;
        for (uint32_t at = 0; at < settings->entries.count;
             at += shape.key_words + shape.value_words) {
            const uint32_t *key = settings->entries.items + at;
            if (!put(start->tables[i], key, shape.key_words, key + shape.key_words,
                     shape.value_words))
                return false;
        }
    }
    return true;
}

static bool check_init(const struct nv_node *node, struct nv_error *error) {
    const struct ir_program *program = &node->program;
    const struct ir_handler *init = &program->shape.handlers[IR_ON_INIT];
    for (uint32_t pc = init->first; pc < init->end; pc++) {
        const struct ir_insn *insn = &program->code.items[pc];
        const struct nv_coprocessor *used =
            insn->op == IR_INIT_COPROCESSOR ? node->coprocessors[insn->immediate]
            : insn->op == IR_INVOKE
                ? node->coprocessors[program->sites.items[insn->immediate].coprocessor]
                : NULL;
        if (used && (insn->op == IR_INVOKE ? !xdp_is_table(used) : used->descriptor->load != NULL))
            nv_error_set(error, "use the coprocessor %s", used->descriptor->name);
        else if (insn->op == IR_RANDOM)
            nv_error_set(error, "draw a random number");
        else if (insn->op >= IR_SECONDS && insn->op <= IR_MILLISECONDS)
            nv_error_set(error, "read the clock");
        else if (insn->op == IR_EXIT)
            nv_error_set(error, "exit");
        else
            continue;
        char deed[NV_NAME_SIZE];
        snprintf(deed, sizeof deed, "%.127s", error->message);
        return nv_fail(error, "%s:%u: for XDP the init handler runs in the compiler, and cannot %s",
                       ir_file_of(program, insn->line), ir_line_of(insn->line), deed);
    }
    return true;
}

static bool run_init(struct xdp_start *start, const struct nv_node *node, struct nv_error *error) {
    static const struct netvm_operation operation = {.invoke = serve};
    const struct ir_program *program = &node->program;
    struct nv_attachment attachments[NETIL_MAX_COPROCESSORS] = {0};
    struct stand_in *stand_ins = calloc(program->sites.count + 1, sizeof *stand_ins);
    if (!stand_ins)
        return nv_fail_memory(error);
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++)
        attachments[i].descriptor = node->coprocessors[i]->descriptor;
    for (uint32_t i = 0; i < program->sites.count; i++) {
        const struct ir_site *site = &program->sites.items[i];
        if (!xdp_is_table(node->coprocessors[site->coprocessor]))
            continue;
        stand_ins[i] = (struct stand_in){xdp_table_call_of(node, site), site->writes,
                                         settings_of(node, site->coprocessor)->shape.capacity,
                                         start->tables[xdp_first_use(node, site->coprocessor)]};
        start->own.sites[i].operation = &operation;
        start->own.sites[i].user = &stand_ins[i];
    }
    start->own.attachments = attachments;
    bool ran = nv_interp_init(&start->own, error);
    start->own.attachments = NULL;
    free(stand_ins);
    return ran;
}

bool xdp_start_anew(struct xdp_start *start, const struct nv_node *node, bool runs_init,
                    struct nv_error *error) {
    const struct ir_program *program = &node->program;
    start->machine = &start->own;
    if (!nv_machine_create(&start->own, program, NULL, error))
        return false;
    start->own.memories[IR_SHARED] = nv_alloc_pages(program->shape.shared_size);
    if (!start->own.memories[IR_SHARED] || !fill_tables(start, node))
        return nv_fail_memory(error);
    struct ir_connection *connections = (struct ir_connection *)start->own.memories[IR_CONNECTIONS];
    for (uint32_t i = 0; i < program->ports.count; i++)
        connections[i] = (struct ir_connection){i, ir_is_pull(program->ports.items[i].kind),
                                                !ir_is_input(program->ports.items[i].kind)};
    return !runs_init || (check_init(node, error) && run_init(start, node, error));
}

void xdp_start_free(struct xdp_start *start) {
    for (size_t i = 0; i < NV_COUNT(start->tables); i++)
        json_decref(start->tables[i]);
    if (start->own.memories[IR_SHARED])
        nv_free_pages(start->own.memories[IR_SHARED], start->own.program->shape.shared_size);
    nv_machine_destroy(&start->own);
}

void xdp_list_entries(const struct xdp_start *start, const struct nv_node *node, uint32_t number,
                      nv_buffer *rows) {
    const char *key;
    size_t key_size;
    json_t *value;
    json_object_keylen_foreach (start->tables[number], key, key_size, value) {
        nv_buffer_append(rows, key, key_size);
        nv_buffer_append(rows, json_string_value(value), json_string_length(value));
    }
    if (start->machine == &start->own)
        return;
    struct nv_table_shape shape = settings_of(node, number)->shape;
    const struct nv_table *table =
        &((const struct nv_table_state *)start->machine->attachments[number].state)->table;
    uint32_t entry[NETVM_MAX_REGISTERS];
    for (uint32_t place = 0; place < nv_table_places(table); place++)
        if (nv_table_entry_at(table, place, entry))
            nv_buffer_append(rows, entry, (shape.key_words + shape.value_words) * sizeof *entry);
}
