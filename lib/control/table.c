#include "control/table.h"

#include "base/text.h"
#include "control/commands.h"

enum {
    DEFAULT_LIMIT = 1000,
    LARGEST_LIMIT = 100000,
};

static const char *const action_names[] = {"list", "add", "delete", "set", NULL};

/* The last parts of a name are enough, if only one table has them. */
static const char *full_name(json_t *tables, const char *wanted, struct nv_error *error) {
    struct nv_suggestion suggestion = {.wanted = wanted};
    const char *found = NULL;
    const char *name;
    json_t *table;
    if (json_object_get(tables, wanted))
        return wanted;
    json_object_foreach (tables, name, table) {
        nv_suggestion_offer(&suggestion, name);
        nv_suggestion_offer(&suggestion, strrchr(name, '/') + 1);
        size_t start = strlen(name) - strlen(wanted);
        if (strlen(name) <= strlen(wanted) || name[start - 1] != '/' ||
            strcmp(name + start, wanted) != 0)
            continue;
        if (found) {
            nv_error_set(error, "'%.200s' could be %s or %s", wanted, found, name);
            return NULL;
        }
        found = name;
    }
    if (!found) {
        nv_error_set(error, "no table is named '%.200s'", wanted);
        nv_suggestion_report(&suggestion, error);
    }
    return found;
}

static bool read_request(const json_t *body, struct nv_table_request *request,
                         struct nv_error *error) {
    int action = NV_LIST_ENTRIES;
    if (!nv_json_string(body, "name", &request->name, error) ||
        !nv_json_choice(body, "action", action_names, &action, error) ||
        !nv_json_u32(body, "position", 0, NV_NO_POSITION - 1, &request->position, error) ||
        !nv_json_u32(body, "limit", 1, LARGEST_LIMIT, &request->limit, error))
        return false;
    request->action = (enum nv_table_action)action;
    request->entry = nv_json_get(body, "entry");
    request->match = nv_json_get(body, "match");
    bool takes_entry = action == NV_ADD_ENTRY || action == NV_SET_FIELDS;
    if (action != NV_LIST_ENTRIES && !request->name)
        return nv_fail(error, "name: the key is missing");
    if (takes_entry != (request->entry != NULL))
        return nv_fail(error, "entry: %s takes %s", action_names[action],
                       takes_entry ? "one" : "none");
    if (action == NV_ADD_ENTRY && request->match)
        return nv_fail(error, "match: add takes none");
    if (action == NV_SET_FIELDS && !json_is_object(request->entry))
        return nv_fail(error, "entry: expected an object of the fields to set");
    return action <= NV_ADD_ENTRY || request->match || request->position != NV_NO_POSITION ||
           nv_fail(error, "%s needs a match or a position", action_names[action]);
}

static json_t *serve(struct nv_request *asked, struct nv_error *error) {
    struct nv_table_request request = {asked->instance, .position = NV_NO_POSITION,
                                       .limit = DEFAULT_LIMIT};
    if (!read_request(asked->body, &request, error))
        return NULL;
    json_t *tables = json_object();
    nv_name_config_tables(asked->instance->graph, tables);
    nv_name_state_tables(asked->instance->pipeline, tables);
    nv_name_map_tables(asked->instance->graph, tables);
    nv_error_set(error, "out of memory");
    if (!request.name)
        return tables;
    json_t *result = NULL;
    request.name = full_name(tables, request.name, error);
    if (request.name) {
        json_t *origin = json_object_get(json_object_get(tables, request.name), "from");
        const char *from = origin ? json_string_value(origin) : "";
        result = strcmp(from, "config") == 0 ? nv_serve_config_table(&request, error)
                 : strcmp(from, "map") == 0  ? nv_serve_map_table(&request, error)
                                             : nv_serve_state_table(&request, error);
    }
    json_decref(tables);
    return result;
}

const struct nv_command nv_table_command = {
    "table", NV_COMMAND_KEYS("name", "action", "entry", "match", "position", "limit", NULL), serve};
