/* Turns a <protocol> into nodes. What netvm lacks becomes a node that fails when it is needed. */
#include "base/text.h"
#include "lang/netpdl/model.h"

#include <string.h>

struct reader {
    struct netpdl_database *database;
    struct netpdl_protocol *protocol;
    const struct netpdl_element *format;
    uint32_t *budget;
    uint32_t depth, loops;
    const struct netpdl_element *included[NETPDL_MAX_DEPTH + 1]; /* by depth */
    bool is_encapsulation, is_format;
};

typedef const struct netpdl_element *element_ref;

static bool is(element_ref element, const char *name) {
    return strcmp(element->name, name) == 0;
}

static element_ref child_named(element_ref element, const char *name) {
    element_ref child = element ? element->children : NULL;
    while (child && !is(child, name))
        child = child->next;
    return child;
}

static bool may_read(struct reader *reader, element_ref element) {
    reader->database->steps += element->steps;
    return *reader->budget && reader->database->steps <= NETPDL_MAX_STEPS;
}

static struct netpdl_field *find_field(struct reader *reader, const char *name) {
    reader->database->steps += reader->protocol->fields.count;
    return netpdl_field_named(reader->protocol, name);
}

static void refuse(struct reader *reader, struct netpdl_node *node, struct netpdl_place place,
                   const struct nv_error *why) {
    node->kind = NETPDL_UNSUPPORTED;
    node->value = netpdl_problem(reader->database, place, why->message);
}

#define REFUSE(reader, node, place, ...)                                                           \
    do {                                                                                           \
        struct nv_error why;                                                                       \
        nv_error_set(&why, __VA_ARGS__);                                                           \
        refuse(reader, node, place, &why);                                                         \
    } while (0)

static const struct netpdl_expression *read_value(struct reader *reader, element_ref element,
                                                  const char *name) {
    const char *text = netpdl_attribute(element, name);
    if (text)
        return netpdl_read_expression(reader->database, reader->protocol, text,
                                      netpdl_attribute_place(element, name));
    struct nv_error why;
    nv_error_set(&why, "<%s> needs the attribute '%s'", element->name, name);
    return netpdl_problem(reader->database, element->place, why.message);
}

static uint32_t read_number(struct reader *reader, element_ref element, struct netpdl_node *node,
                            const char *name, uint32_t most) {
    const char *text = netpdl_attribute(element, name);
    uint32_t number;
    if (text && netpdl_parse_number(text, strlen(text), &number) && number && number <= most)
        return number;
    REFUSE(reader, node, netpdl_attribute_place(element, name),
           "'%s' must be a number from 1 to %u", name, most);
    return 0;
}

/* The position of the element's type among `types`, or -1. */
static int read_type(struct reader *reader, element_ref element, struct netpdl_node *node,
                     const char *const *types) {
    const char *type = netpdl_attribute(element, "type");
    int found = type ? nv_find_keyword(types, type) : -1;
    if (found < 0) {
        struct nv_error why;
        nv_error_set(&why, "<%s> of type '%s' is not supported", element->name, type ? type : "");
        nv_suggest_from(&why, type ? type : "", types);
        refuse(reader, node, netpdl_attribute_place(element, "type"), &why);
    }
    return found;
}

static struct netpdl_node *read_list(struct reader *reader, element_ref parent);

static void read_token(struct reader *reader, element_ref element, struct netpdl_node *node) {
    const char *token = netpdl_attribute(element, "endtoken");
    if (!token || !*token || netpdl_attribute(element, "endoffset")) {
        REFUSE(reader, node, element->place,
               "a tokenended field needs 'endtoken'; 'endregex' and 'endoffset' are not supported");
        return;
    }
    node->value = netpdl_read_token(reader->database, token, element->place);
    if (netpdl_attribute(element, "enddiscard"))
        node->second = read_value(reader, element, "enddiscard");
}

static void read_field(struct reader *reader, element_ref element, struct netpdl_node *node) {
    enum {
        FIXED,
        BIT,
        VARIABLE,
        PADDING,
        LINE,
        TOKEN,
        REST
    };
    static const char *const types[] = {"fixed", "bit",        "variable", "padding",
                                        "line",  "tokenended", "eatall",   NULL};
    static const enum netpdl_node_kind kinds[] = {
        NETPDL_FIXED_FIELD, NETPDL_FIXED_FIELD, NETPDL_VARIABLE_FIELD, NETPDL_PADDING_FIELD,
        NETPDL_TOKEN_FIELD, NETPDL_TOKEN_FIELD, NETPDL_REST_FIELD};
    node->is_little_endian = netpdl_attribute_is(element, "bigendian", "yes");
    uint32_t loops = reader->loops;
    reader->loops = 0;
    node->body = read_list(reader, element);
    reader->loops = loops;
    int type = read_type(reader, element, node, types);
    if (type < 0)
        return;
    node->kind = kinds[type];
    if (type == FIXED || type == BIT)
        node->size =
            read_number(reader, element, node, "size", type == BIT ? 4 : NETPDL_MAX_FIELD_SIZE);
    if (type == BIT && node->size)
        node->mask =
            read_number(reader, element, node, "mask", UINT32_MAX >> (32 - 8 * node->size));
    if (type == VARIABLE)
        node->value = read_value(reader, element, "expr");
    if (type == PADDING)
        node->size = read_number(reader, element, node, "align", NETPDL_MAX_FIELD_SIZE);
    if (type == LINE)
        node->value = netpdl_read_token(reader->database, "\n", element->place);
    if (type == TOKEN)
        read_token(reader, element, node);
}

static void read_loop(struct reader *reader, element_ref element, struct netpdl_node *node) {
    static const char *const types[] = {"size", "times2repeat", "while", "do-while", NULL};
    reader->loops++;
    node->body = read_list(reader, element);
    reader->loops--;
    int type = read_type(reader, element, node, types);
    if (type >= 0) {
        node->kind = NETPDL_SIZE_LOOP + type;
        node->value = read_value(reader, element, "expr");
    }
}

static void read_include(struct reader *reader, element_ref element, struct netpdl_node *node) {
    const char *name = netpdl_attribute(element, "name");
    element_ref block = reader->format && name ? reader->format->children : NULL;
    for (size_t steps = block ? 1 + strlen(name) : 0;
         block && !(is(block, "block") && netpdl_attribute_is(block, "name", name));
         block = block->next)
        reader->database->steps += steps;
    for (uint32_t depth = 0; block && depth < reader->depth; depth++)
        if (reader->included[depth] == block) {
            REFUSE(reader, node, element->place, "a block that includes itself is not supported");
            return;
        }
    if (!block) {
        REFUSE(reader, node, netpdl_attribute_place(element, "name"), "%s has no block '%s'",
               reader->protocol->name, name ? name : "");
        return;
    }
    reader->included[reader->depth] = block;
    node->body = read_list(reader, block);
    reader->included[reader->depth] = NULL;
}

static void read_assignment(struct reader *reader, element_ref element, struct netpdl_node *node) {
    const char *name = netpdl_attribute(element, "name");
    const struct netpdl_expression *target = read_value(reader, element, "name");
    bool is_slice = target->kind == NETPDL_SLICE;
    node->kind = NETPDL_ASSIGN;
    node->value = is_slice ? target : read_value(reader, element, "value");
    target = is_slice ? target->operands[0] : target;
    if (target->kind == NETPDL_VARIABLE) {
        node->variable = target->variable;
        reader->database->variables.items[target->variable->id]->is_assigned = true;
    } else if (target->kind == NETPDL_PROBLEM) {
        node->kind = NETPDL_UNSUPPORTED;
        node->value = target;
    } else {
        REFUSE(reader, node, element->place, "'%s' is not a variable", name);
    }
}

static void read_next(struct reader *reader, element_ref element, struct netpdl_node *node) {
    const struct netpdl_expression *target = read_value(reader, element, "proto");
    node->kind = is(element, "nextproto") ? NETPDL_NEXT : NETPDL_CANDIDATE;
    node->is_preferred = netpdl_attribute_is(element, "preferred", "true");
    if (target->kind == NETPDL_NUMBER && target->number < reader->database->protocols.count) {
        node->target = reader->database->protocols.items[target->number];
        nv_push(&reader->protocol->edges, (struct netpdl_edge){node->target, node->is_preferred});
    } else if (target->kind == NETPDL_PROBLEM) {
        node->kind = NETPDL_UNSUPPORTED;
        node->value = target;
    } else {
        REFUSE(reader, node, target->place, "only '#name' is supported as the next protocol");
    }
}

static void read_switch(struct reader *reader, element_ref element, struct netpdl_node *node) {
    node->kind = NETPDL_SWITCH;
    node->value = read_value(reader, element, "expr");
    node->ignores_case = netpdl_attribute_is(element, "casesensitive", "no");
    node->otherwise = read_list(reader, child_named(element, "default"));
    struct netpdl_node **tail = &node->body;
    for (element_ref child = element->children; child && may_read(reader, child);
         child = child->next) {
        if (is(child, "default"))
            continue;
        if (!is(child, "case"))
            REFUSE(reader, node, child->place, "<switch> holds only <case> and <default>");
        struct netpdl_node *option = *tail = netpdl_allocate(reader->database, sizeof *option);
        if (!option)
            return;
        --*reader->budget;
        *option = (struct netpdl_node){NETPDL_CASE, child->place,
                                       .value = read_value(reader, child, "value"),
                                       .body = read_list(reader, child)};
        if (netpdl_attribute(child, "maxvalue"))
            option->second = read_value(reader, child, "maxvalue");
        tail = &option->next;
    }
}

static void read_if(struct reader *reader, element_ref element, struct netpdl_node *node) {
    node->kind = NETPDL_IF;
    node->value = read_value(reader, element, "expr");
    node->body = read_list(reader, child_named(element, "if-true"));
    node->otherwise = read_list(reader, child_named(element, "if-false"));
    node->missing = read_list(reader, child_named(element, "missing-packetdata"));
    if (!node->missing && child_named(element, "missing-packetdata"))
        if ((node->missing = netpdl_allocate(reader->database, sizeof *node)))
            node->missing->kind = NETPDL_BLOCK;
    for (element_ref child = element->children; child && may_read(reader, child);
         child = child->next)
        if (!is(child, "if-true") && !is(child, "if-false") && !is(child, "missing-packetdata"))
            REFUSE(reader, node, child->place,
                   "<if> holds only <if-true>, <if-false> and <missing-packetdata>");
}

static void read_node(struct reader *reader, element_ref element, struct netpdl_node *node) {
    static const char *const controls[] = {"break", "continue", NULL};
    const char *name = netpdl_attribute(element, "name");
    if (reader->is_format && name && strstr(element->name, "field"))
        node->field = find_field(reader, name);
    if (reader->depth == NETPDL_MAX_DEPTH) {
        REFUSE(reader, node, element->place, "blocks nest deeper than the limit of 64");
    } else if (is(element, "field") && reader->is_format) {
        read_field(reader, element, node);
    } else if (is(element, "block")) {
        node->body = read_list(reader, element);
    } else if (is(element, "includeblk") && reader->is_format) {
        read_include(reader, element, node);
    } else if (is(element, "if")) {
        read_if(reader, element, node);
    } else if (is(element, "switch")) {
        read_switch(reader, element, node);
    } else if (is(element, "loop") && reader->is_format) {
        read_loop(reader, element, node);
    } else if (is(element, "loopctrl") && reader->loops) {
        int type = read_type(reader, element, node, controls);
        node->kind = type < 0 ? node->kind : (enum netpdl_node_kind)(NETPDL_BREAK + type);
    } else if (is(element, "assign-variable")) {
        read_assignment(reader, element, node);
    } else if ((is(element, "nextproto") || is(element, "nextproto-candidate")) &&
               reader->is_encapsulation) {
        read_next(reader, element, node);
    } else {
        node->body = read_list(reader, element);
        REFUSE(reader, node, element->place, "<%s> is not supported here", element->name);
    }
}

/* Declarations were read beforehand, and nothing that netvm supports can read a lookup table. */
static bool has_no_effect(element_ref element) {
    return is(element, "variable") || is(element, "alias") || is(element, "visualization") ||
           strstr(element->name, "lookuptable") || strncmp(element->name, "show", 4) == 0;
}

static struct netpdl_node *read_list(struct reader *reader, element_ref parent) {
    struct netpdl_node *first = NULL;
    struct netpdl_node *last = NULL;
    for (element_ref child = parent ? parent->children : NULL; child && may_read(reader, child);
         child = child->next) {
        --*reader->budget;
        if (has_no_effect(child))
            continue;
        struct netpdl_node *node = netpdl_allocate(reader->database, sizeof *node);
        if (!node)
            break;
        *node = (struct netpdl_node){.kind = NETPDL_BLOCK, .place = child->place};
        reader->depth++;
        read_node(reader, child, node);
        reader->depth--;
        if (last)
            last->overlays_next =
                last->mask && !(last->mask & 1) && node->mask && node->size == last->size;
        *(last ? &last->next : &first) = node;
        last = node;
    }
    return first;
}

/* All the sections of that name, each under its `when`. */
static struct netpdl_node *read_code(struct reader *reader, element_ref list, const char *name) {
    struct netpdl_node *first = NULL;
    struct netpdl_node **tail = &first;
    for (element_ref code = list; code; code = code->next)
        for (element_ref section = is(code, "execute-code") ? code->children : NULL; section;
             section = section->next) {
            if (!is(section, name) || !(*tail = netpdl_allocate(reader->database, sizeof **tail)))
                continue;
            **tail = (struct netpdl_node){NETPDL_BLOCK, section->place,
                                          .body = read_list(reader, section)};
            if (netpdl_attribute(section, "when")) {
                (*tail)->kind = NETPDL_IF;
                (*tail)->value = read_value(reader, section, "when");
            }
            tail = &(*tail)->next;
        }
    return first;
}

/* An expression may name a field that comes later, so the names are gathered first. */
static bool name_fields(struct reader *reader, element_ref list, struct nv_error *error) {
    struct netpdl_protocol *protocol = reader->protocol;
    for (element_ref element = list; element; element = element->next) {
        const char *name = netpdl_attribute(element, "name");
        if (!netpdl_check_steps(reader->database, element->place, error))
            return false;
        if (name && strstr(element->name, "field") && !find_field(reader, name)) {
            if (protocol->fields.count == NETPDL_MAX_NAMES)
                return netpdl_fail_at(error, element->place, "over the limit of %d field names",
                                      NETPDL_MAX_NAMES);
            struct netpdl_field *field = netpdl_allocate(reader->database, sizeof *field);
            if (!field || !nv_push(&protocol->fields, field))
                return nv_fail_memory(error);
            *field = (struct netpdl_field){name, reader->database->field_count++,
                                           .number = protocol->field_names.count};
            const char *shown = netpdl_attribute(element, "showtemplate");
            field->is_ip_address = shown && strcasestr(shown, "ip4addr");
            nv_push(&protocol->field_names, name);
        }
        if (!name_fields(reader, element->children, error))
            return false;
    }
    return true;
}

bool netpdl_read_protocol(struct netpdl_database *database, struct netpdl_protocol *protocol,
                          const struct netpdl_element *element, uint32_t *budget,
                          struct nv_error *error) {
    struct reader reader = {database, protocol, child_named(element, "format"), .budget = budget};
    if (reader.format && !name_fields(&reader, reader.format->children, error))
        return false;
    protocol->verify = read_code(&reader, element->children, "verify");
    protocol->before = read_code(&reader, element->children, "before");
    protocol->after = read_code(&reader, element->children, "after");
    reader.is_format = true;
    protocol->format = read_list(&reader, child_named(reader.format, "fields"));
    reader.is_format = false;
    reader.is_encapsulation = true;
    protocol->encapsulation = read_list(&reader, child_named(element, "encapsulation"));
    if (!netpdl_check_steps(database, element->place, error))
        return false;
    if (!*budget)
        return netpdl_fail_at(error, element->place,
                              "with its blocks expanded, the database has more than the limit of "
                              "262,144 elements");
    if (!nv_push(&protocol->field_names, NULL) || protocol->edges.failed ||
        database->is_out_of_memory)
        return nv_fail_memory(error);
    netpdl_lay_out(protocol);
    return true;
}
