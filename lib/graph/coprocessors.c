#include "graph/coprocessors.h"

#include "base/checksum.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

enum {
    MAX_SHARED = 1024
};

static struct nv_coprocessor *declare(struct nv_graph *graph, const char *name,
                                      const struct nv_node *owner, const json_t *entry,
                                      struct nv_error *error) {
    struct nv_coprocessor *coprocessor = calloc(1, sizeof *coprocessor);
    json_t *parameters = entry ? json_copy((json_t *)entry) : json_object();
    if (!coprocessor || !parameters || !nv_push(&graph->coprocessors, coprocessor)) {
        free(coprocessor);
        json_decref(parameters);
        nv_error_set(error, "out of memory");
        return NULL;
    }
    snprintf(coprocessor->name, sizeof coprocessor->name, "%s", name);
    coprocessor->index = graph->coprocessors.count - 1;
    coprocessor->owner = owner;
    coprocessor->is_in_config = entry != NULL;
    coprocessor->parameters = parameters;
    return coprocessor;
}

static struct nv_coprocessor *find_shared(const struct nv_graph *graph, const char *name) {
    nv_each (coprocessor, &graph->coprocessors)
        if (!(*coprocessor)->owner && strcmp((*coprocessor)->name, name) == 0)
            return *coprocessor;
    return NULL;
}

bool nv_graph_share_coprocessor(struct nv_graph *graph, const char *name, const json_t *entry,
                                struct nv_error *error) {
    if (!netil_is_name(name) || strlen(name) >= NV_NAME_SIZE || find_shared(graph, name))
        nv_error_set(error, "coprocessors.%.128s: the name is taken, or not one that NetIL allows",
                     name);
    else if (graph->coprocessors.count >= MAX_SHARED)
        nv_error_set(error, "coprocessors: more than the limit of %d", MAX_SHARED);
    else
        return declare(graph, name, NULL, entry, error) != NULL;
    return nv_graph_fail(graph, error);
}

/* Where the message is about a parameter that came from `params`, names that one instead. */
static bool fail_in_params(const struct nv_graph *graph, const struct nv_node *owner,
                           const struct netil_coprocessor *use, struct nv_error *error) {
    struct nv_error cause = *error;
    size_t length = strcspn(cause.message, ".[:");
    for (uint32_t i = 0; i < use->parameter_count; i++) {
        const struct netil_parameter *parameter = &use->parameters[i];
        if (!*parameter->origin.text || strlen(parameter->name.text) != length ||
            strncasecmp(parameter->name.text, cause.message, length) != 0)
            continue;
        nv_error_set(error, "pes.%s.params.%s%s", owner->name, parameter->origin.text,
                     cause.message + length);
        return nv_graph_fail(graph, error);
    }
    if (graph->is_implied || !nv_path_has_extension(owner->module.source_name.items, ".phonepl"))
        return netil_fail_at(&owner->module, use->line, use->column, error);
    nv_error_prefix(error, "%s", use->name.text);
    return nv_node_fail(graph, owner, NULL, error);
}

/* `joint` is "." before a message that starts with a parameter's path, and else ": ". */
static bool fail_in(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                    const char *joint, struct nv_error *error) {
    const struct nv_node *owner = coprocessor->owner;
    struct nv_error cause = *error;
    if (owner && !coprocessor->is_in_config) {
        nv_each (use, &owner->module.coprocessors)
            if (strcmp(use->name.text, coprocessor->name) == 0)
                return fail_in_params(graph, owner, use, error);
    }
    nv_error_set(error, "%s%s%scoprocessors.%s%s%s", owner ? "pes." : "", owner ? owner->name : "",
                 owner ? "." : "", coprocessor->name, joint, cause.message);
    return nv_graph_fail(graph, error);
}

bool nv_coprocessor_fail(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                         struct nv_error *error) {
    return fail_in(graph, coprocessor, ": ", error);
}

char *nv_coprocessor_file(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor) {
    const char *path = json_string_value(nv_json_get(coprocessor->parameters, "file"));
    return path ? nv_path_beside(graph->config_path, path) : NULL;
}

static void remove_key(json_t *object, const char *key) {
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe (object, next, name, value) {
        if (strcasecmp(name, key) == 0)
            json_object_del(object, name);
    }
}

/* `implied` is the type that the program or the name suggests. */
static bool find_descriptor(const struct nv_graph *graph, struct nv_coprocessor *coprocessor,
                            const char *implied, struct nv_error *error) {
    const char *type = implied;
    const char *library = NULL;
    if (!nv_json_string(coprocessor->parameters, "type", &type, error) ||
        !nv_json_string(coprocessor->parameters, "library", &library, error))
        return fail_in(graph, coprocessor, ".", error);
    char *path = library ? nv_path_beside(graph->config_path, library) : NULL;
    if (library && !path)
        return nv_fail_memory(error);
    coprocessor->descriptor = path ? nv_load_descriptor(path, &coprocessor->library, error)
                                   : nv_builtin_descriptor(type, error);
    free(path);
    remove_key(coprocessor->parameters, "type");
    remove_key(coprocessor->parameters, "library");
    return coprocessor->descriptor || nv_coprocessor_fail(graph, coprocessor, error);
}

/* The path of the file that a parameter names, or NULL. The caller frees it. */
static char *file_named(const struct nv_graph *graph, const char *key, const json_t *value) {
    return json_is_string(value) && strcasestr(key, "file")
               ? nv_path_beside(graph->config_path, json_string_value(value))
               : NULL;
}

/* Whether a message starts with a file that some parameter names, and a line of it. */
static bool names_its_file(const struct nv_graph *graph, const struct nv_coprocessor *coprocessor,
                           const char *message) {
    bool names = false;
    const char *key;
    json_t *value;
    json_object_foreach (coprocessor->parameters, key, value) {
        char *file = file_named(graph, key, value);
        names |= file && strncmp(message, file, strlen(file)) == 0 && message[strlen(file)] == ':';
        free(file);
    }
    return names;
}

static uint32_t stamp_files(const struct nv_graph *graph,
                            const struct nv_coprocessor *coprocessor) {
    uint32_t stamp = 0;
    const char *key;
    json_t *value;
    json_object_foreach (coprocessor->parameters, key, value) {
        char *file = file_named(graph, key, value);
        struct stat status;
        if (file && stat(file, &status) == 0) {
            const uint64_t facts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                      (uint64_t)status.st_ctim.tv_sec,
                                      (uint64_t)status.st_ctim.tv_nsec};
            stamp = nv_crc32(stamp, facts, sizeof facts);
        }
        free(file);
    }
    return stamp;
}

static bool configure(const struct nv_graph *graph, struct nv_coprocessor *coprocessor,
                      const char *implied_type, struct nv_error *error) {
    if (!find_descriptor(graph, coprocessor, implied_type, error))
        return false;
    coprocessor->files_stamp = stamp_files(graph, coprocessor);
    char *text = json_dumps(coprocessor->parameters, JSON_COMPACT);
    if (!text)
        return nv_fail_memory(error);
    struct netvm_message cause = {0};
    coprocessor->settings = coprocessor->descriptor->configure(
        text, graph->config_path ? graph->config_path : "", &coprocessor->shape, &cause);
    free(text);
    if (coprocessor->settings)
        return nv_check_shape(&coprocessor->shape, error) ||
               nv_coprocessor_fail(graph, coprocessor, error);
    nv_error_set(error, "%s", cause.text);
    return !names_its_file(graph, coprocessor, cause.text) &&
           fail_in(graph, coprocessor, ".", error);
}

static json_t *parameter_value(const struct nv_node *node,
                               const struct netil_parameter *parameter) {
    return parameter->is_json
               ? json_loads(node->module.texts.items + parameter->value, JSON_DECODE_ANY, NULL)
               : json_integer(parameter->value);
}

/* A program's parameters are defaults; but one that is configured already must have them. */
static bool apply_use(const struct nv_graph *graph, struct nv_coprocessor *coprocessor,
                      const struct nv_node *node, struct netil_coprocessor *use,
                      struct nv_error *error) {
    for (uint32_t i = 0; i < use->parameter_count; i++) {
        const struct netil_parameter *parameter = &use->parameters[i];
        const char *key = parameter->name.text;
        const json_t *given = nv_json_get(coprocessor->parameters, key);
        bool shapes_registers =
            strcasecmp(key, "key_words") == 0 || strcasecmp(key, "value_words") == 0;
        if (given ? shapes_registers && json_number_value(given) != parameter->value
                  : coprocessor->settings != NULL) {
            nv_error_set(error, "the program has %s", key);
            if (!parameter->is_json)
                nv_error_append(error, ": %u", parameter->value);
            nv_error_append(error, ", but '%s' is set up otherwise", use->name.text);
            return netil_fail_at(&node->module, use->line, use->column, error);
        }
        if (!given && json_object_set_new(coprocessor->parameters, key,
                                          parameter_value(node, parameter)) != 0)
            return nv_fail_memory(error);
    }
    if (!coprocessor->settings &&
        !configure(graph, coprocessor, *use->type.text ? use->type.text : use->name.text, error))
        return false;
    use->shape = &coprocessor->shape;
    if (!*use->type.text || strcasecmp(use->type.text, coprocessor->descriptor->name) == 0)
        return true;
    nv_error_set(error, "the program needs the type %s, but '%s' has the type %s", use->type.text,
                 use->name.text, coprocessor->descriptor->name);
    return netil_fail_at(&node->module, use->line, use->column, error);
}

static bool check_own_entries(const struct nv_node *node, const json_t *own,
                              struct nv_error *error) {
    const char *names[NETIL_MAX_COPROCESSORS + 1] = {NULL};
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++)
        names[i] = node->module.coprocessors.items[i].name.text;
    const char *name;
    json_t *entry;
    json_object_foreach ((json_t *)own, name, entry) {
        int index = nv_find_keyword(names, name);
        if (!json_is_object(entry))
            return nv_fail(error, "'%.128s' must be an object, not %s", name,
                           nv_json_type_name(entry));
        if (index < 0 || strcmp(names[index], name) != 0) {
            nv_error_set(error, "the program uses no coprocessor named '%.128s'", name);
            return nv_suggest_from(error, name, names);
        }
    }
    return true;
}

bool nv_graph_bind_coprocessors(struct nv_graph *graph, struct nv_node *node, const json_t *own,
                                struct nv_error *error) {
    if (!check_own_entries(node, own, error))
        return nv_node_fail(graph, node, "coprocessors", error);
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++) {
        struct netil_coprocessor *use = &node->module.coprocessors.items[i];
        const json_t *entry = json_object_get(own, use->name.text);
        struct nv_coprocessor *coprocessor = entry ? NULL : find_shared(graph, use->name.text);
        if (!coprocessor)
            coprocessor = declare(graph, use->name.text, node, entry, error);
        node->coprocessors[i] = coprocessor;
        if (!coprocessor || !apply_use(graph, coprocessor, node, use, error))
            return false;
    }
    return true;
}

static void note_uses(const struct nv_node *node) {
    const struct ir_program *program = &node->program;
    for (uint32_t i = 0; i < node->module.coprocessors.count; i++)
        if (!node->coprocessors[i]->users++)
            node->coprocessors[i]->first_user = node;
    for (uint32_t pc = program->shape.handlers[IR_ON_INIT].end; pc < program->code.count; pc++) {
        if (program->code.items[pc].op != IR_INVOKE)
            continue;
        const struct ir_site *site = &program->sites.items[program->code.items[pc].immediate];
        node->coprocessors[site->coprocessor]->changes |= site->effects & NETVM_CHANGES_STATE;
    }
}

bool nv_graph_finish_coprocessors(struct nv_graph *graph, struct nv_error *error) {
    nv_each (node, &graph->nodes)
        note_uses(*node);
    nv_each (unused, &graph->coprocessors) {
        if ((*unused)->users)
            continue;
        /* Likely misspelt, which would leave programs with an empty one of their own. */
        nv_error_set(error, "no program uses it");
        return nv_coprocessor_fail(graph, *unused, error);
    }
    nv_each (node, &graph->nodes) {
        for (uint32_t i = 0; i < (*node)->module.coprocessors.count; i++) {
            const struct nv_coprocessor *coprocessor = (*node)->coprocessors[i];
            if (!coprocessor->changes || nv_same_lcores(coprocessor->first_user, *node))
                continue;
            nv_error_set(error,
                         "it changes as packets pass, so '%s' and '%s' must be on the same lcore, "
                         "or replicated over the same lcores",
                         coprocessor->first_user->name, (*node)->name);
            return nv_coprocessor_fail(graph, coprocessor, error);
        }
    }
    return true;
}

void nv_graph_free_coprocessors(struct nv_graph *graph) {
    nv_each (entry, &graph->coprocessors) {
        struct nv_coprocessor *coprocessor = *entry;
        if (coprocessor->settings)
            coprocessor->descriptor->unconfigure(coprocessor->settings);
        if (coprocessor->library)
            dlclose(coprocessor->library);
        json_decref(coprocessor->parameters);
        free(coprocessor);
    }
    free(graph->coprocessors.items);
}
