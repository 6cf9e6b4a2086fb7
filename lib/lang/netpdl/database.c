#include "base/installation.h"
#include "base/macros.h"
#include "lang/netpdl/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *netpdl_allocate(struct netpdl_database *database, size_t size) {
    void *memory = calloc(1, size);
    if (memory && nv_push(&database->allocations, memory))
        return memory;
    free(memory);
    database->is_out_of_memory = true;
    return NULL;
}

char *netpdl_copy(struct netpdl_database *database, const char *text, size_t size) {
    char *copy = netpdl_allocate(database, size + 1);
    return copy && size ? memcpy(copy, text, size) : copy;
}

bool netpdl_check_steps(const struct netpdl_database *database, struct netpdl_place place,
                        struct nv_error *error) {
    return database->steps <= NETPDL_MAX_STEPS ||
           netpdl_fail_at(error, place,
                          "the database takes more than the limit of %d steps to read",
                          NETPDL_MAX_STEPS);
}

void netpdl_free(struct netpdl_database *database) {
    if (!database)
        return;
    nv_each (protocol, &database->protocols) {
        free((*protocol)->fields.items);
        free((*protocol)->field_names.items);
        free((*protocol)->edges.items);
    }
    nv_each (memory, &database->allocations)
        free(*memory);
    free(database->allocations.items);
    free(database->protocols.items);
    free(database->protocol_names.items);
    free(database->variables.items);
    free(database->paths.items);
    free(database);
}

/* The first declaration of a name stands. */
static bool declare(struct netpdl_database *database, struct netpdl_variable variable) {
    if (netpdl_variable_named(database, variable.name))
        return true;
    struct netpdl_variable *kept = netpdl_allocate(database, sizeof *kept);
    if (!kept)
        return false;
    *kept = variable;
    kept->id = database->variables.count;
    kept->name = netpdl_copy(database, variable.name, strlen(variable.name));
    return kept->name && nv_push(&database->variables, kept);
}

static bool declare_built_ins(struct netpdl_database *database) {
    static const struct netpdl_variable built_ins[] = {
        [NETPDL_LINK_LAYER] = {.name = "$linklayer"},
        [NETPDL_PACKET] = {.name = "$packet", .is_buffer = true},
        [NETPDL_FRAME_LENGTH] = {.name = "$framelength"},
        [NETPDL_PACKET_LENGTH] = {.name = "$packetlength"},
        [NETPDL_CURRENT_OFFSET] = {.name = "$currentoffset"},
        [NETPDL_PROTOCOL_OFFSET] = {.name = "$currentprotooffset"},
        [NETPDL_PREVIOUS_PROTOCOL] = {.name = "$prevproto"},
        [NETPDL_VERIFY_RESULT] = {.name = "$protoverify_result"},
        {"%NOTFOUND", .initial = "0"},
        {"%FOUND", .initial = "1"},
        {"%CANDIDATE", .initial = "2"},
        {"%DEFERRED", .initial = "3"},
    };
    for (size_t i = 0; i < NV_COUNT(built_ins); i++)
        if (!declare(database, built_ins[i]))
            return false;
    return true;
}

/* Variables and aliases belong to the whole database, wherever they are declared. */
static bool declare_all(struct netpdl_database *database, const struct netpdl_element *list,
                        struct nv_error *error) {
    for (const struct netpdl_element *element = list; element; element = element->next) {
        const char *name = netpdl_attribute(element, "name");
        bool is_alias = strcmp(element->name, "alias") == 0;
        if (name && (is_alias || strcmp(element->name, "variable") == 0)) {
            char marked[NV_NAME_SIZE];
            snprintf(marked, sizeof marked, "%c%s", is_alias ? '%' : '$',
                     name + (*name == '%' || *name == '$'));
            struct netpdl_variable variable = {
                .name = marked,
                .initial = netpdl_attribute(element, is_alias ? "replacewith" : "value"),
                .is_buffer = netpdl_attribute_is(element, "type", "buffer") ||
                             netpdl_attribute_is(element, "type", "refbuffer"),
                .is_static = netpdl_attribute_is(element, "validity", "static")};
            if (database->variables.count == NETPDL_MAX_NAMES)
                return netpdl_fail_at(error, element->place, "over the limit of %d variables",
                                      NETPDL_MAX_NAMES);
            if (!declare(database, variable))
                return nv_fail_memory(error);
        }
        if (!declare_all(database, element->children, error))
            return false;
    }
    return true;
}

static bool add_protocol(struct netpdl_database *database, const struct netpdl_element *element,
                         struct nv_error *error) {
    const char *name = netpdl_attribute(element, "name");
    if (!name || !*name)
        return netpdl_fail_at(error, element->place, "<protocol> needs a name");
    if (netpdl_find_protocol(database, name))
        return netpdl_fail_at(error, element->place, "there is already a protocol '%s'", name);
    if (database->protocols.count == NETPDL_MAX_PROTOCOLS)
        return netpdl_fail_at(error, element->place, "over the limit of %d protocols",
                              NETPDL_MAX_PROTOCOLS);
    struct netpdl_protocol *protocol = netpdl_allocate(database, sizeof *protocol);
    if (!protocol)
        return nv_fail_memory(error);
    *protocol = (struct netpdl_protocol){.name = name, .id = database->protocols.count};
    return (nv_push(&database->protocols, protocol) && nv_push(&database->protocol_names, name)) ||
           nv_fail_memory(error);
}

static bool read_database(struct netpdl_database *database, const char *path,
                          struct nv_error *error) {
    const struct netpdl_element *root = netpdl_read_xml(database, path, error);
    if (!root)
        return false;
    if (strcmp(root->name, "netpdl") != 0)
        return netpdl_fail_at(error, root->place, "the root element is <%s>, not <netpdl>",
                              root->name);
    if (!declare_built_ins(database))
        return nv_fail_memory(error);
    if (!declare_all(database, root, error))
        return false;
    for (const struct netpdl_element *child = root->children; child; child = child->next)
        if (strcmp(child->name, "protocol") == 0 && !add_protocol(database, child, error))
            return false;
    database->start = netpdl_find_protocol(database, "startproto");
    database->fallback = netpdl_find_protocol(database, "defaultproto");
    database->padding = netpdl_find_protocol(database, "etherpadding");
    if (!database->start)
        return netpdl_fail_at(error, root->place,
                              "there is no protocol 'startproto', where parsing begins");
    uint32_t budget = NETPDL_MAX_ELEMENTS;
    struct netpdl_protocol **protocol = database->protocols.items;
    for (const struct netpdl_element *child = root->children; child; child = child->next)
        if (strcmp(child->name, "protocol") == 0 &&
            !netpdl_read_protocol(database, *protocol++, child, &budget, error))
            return false;
    return (nv_push(&database->protocol_names, NULL) && netpdl_assign_layers(database) &&
            !database->is_out_of_memory) ||
           nv_fail_memory(error);
}

struct netpdl_database *netpdl_load(const char *path, struct nv_error *error) {
    char shipped[PATH_MAX];
    if (!path && !nv_find_shipped("netpdl.xml", shipped, error))
        return NULL;
    struct netpdl_database *database = calloc(1, sizeof *database);
    if (database ? read_database(database, path ? path : shipped, error) : nv_fail_memory(error))
        return database;
    netpdl_free(database);
    return NULL;
}

const char *const *netpdl_protocol_names(const struct netpdl_database *database) {
    return database->protocol_names.items;
}

const char *const *netpdl_field_names(const struct netpdl_protocol *protocol) {
    return protocol->field_names.items;
}

const struct netpdl_protocol *netpdl_find_protocol(const struct netpdl_database *database,
                                                   const char *name) {
    nv_each (protocol, &database->protocols)
        if (strcmp((*protocol)->name, name) == 0)
            return *protocol;
    return NULL;
}

const char *netpdl_protocol_name(const struct netpdl_protocol *protocol) {
    return protocol->name;
}

uint32_t netpdl_fixed_size(const struct netpdl_protocol *protocol) {
    return protocol->fixed_size;
}

struct netpdl_field *netpdl_field_named(const struct netpdl_protocol *protocol, const char *name) {
    nv_each (field, &protocol->fields)
        if (strcmp((*field)->name, name) == 0)
            return *field;
    return NULL;
}

bool netpdl_find_field(const struct netpdl_protocol *protocol, const char *name,
                       struct netpdl_field_layout *layout) {
    const struct netpdl_field *field = netpdl_field_named(protocol, name);
    if (field)
        *layout = field->layout;
    return field != NULL;
}

struct netpdl_variable *netpdl_variable_named(const struct netpdl_database *database,
                                              const char *name) {
    nv_each (variable, &database->variables)
        if (strcmp((*variable)->name, name) == 0)
            return *variable;
    return NULL;
}

uint32_t netpdl_initial_value(const struct netpdl_variable *variable) {
    uint32_t value = 0;
    if (variable->initial)
        netpdl_parse_number(variable->initial, strlen(variable->initial), &value);
    return value;
}

bool netpdl_node_holds(const struct netpdl_node *node, netpdl_node_test *test,
                       const void *context) {
    return test(node, context) || netpdl_list_holds(node->body, test, context) ||
           netpdl_list_holds(node->otherwise, test, context) ||
           netpdl_list_holds(node->missing, test, context);
}

bool netpdl_list_holds(const struct netpdl_node *list, netpdl_node_test *test,
                       const void *context) {
    for (; list; list = list->next)
        if (netpdl_node_holds(list, test, context))
            return true;
    return false;
}
