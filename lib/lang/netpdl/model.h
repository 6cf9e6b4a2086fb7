/* A protocol database in memory. Everything in it lives until netpdl_free(). */
#pragma once

#include "lang/netpdl/locate.h"
#include "lang/source.h"

enum {
    NETPDL_MAX_ELEMENTS = 1 << 18, /* with entities and blocks expanded */
    NETPDL_MAX_DEPTH = 64,         /* of elements, and of parentheses */
    NETPDL_MAX_TERMS = 512,        /* of an expression */
    NETPDL_MAX_STEPS = 1 << 27,    /* to read it: bytes looked at, and names compared */
    NETPDL_MAX_PROTOCOLS = 1024,
    NETPDL_MAX_NAMES = 4096, /* of a protocol's fields, and of variables */
    NETPDL_MAX_FIELD_SIZE = 65535,
    NETPDL_ETHERNET = 1, /* as a $linklayer */
};

struct netpdl_place {
    const struct nv_source_text *source;
    size_t offset;
};

struct netpdl_element {
    const char *name;
    const char **attributes; /* names and values in turn, then NULL */
    struct netpdl_place place;
    struct netpdl_element *children, *next;
    size_t steps; /* that reading it takes, each time that its block is included */
};

enum netpdl_operator {
    NETPDL_PROBLEM, /* an error, should a program need the value; `text` says which */
    NETPDL_NUMBER,
    NETPDL_TEXT,
    NETPDL_FIELD,
    NETPDL_VARIABLE,
    NETPDL_SLICE,
    NETPDL_TO_NUMBER,
    NETPDL_TO_BUFFER,
    NETPDL_REVERSE,
    NETPDL_IS_PRESENT,
    NETPDL_NOT,
    NETPDL_INVERT,
    NETPDL_AND,
    NETPDL_OR,
    NETPDL_EQ,
    NETPDL_NE,
    NETPDL_LT,
    NETPDL_GE,
    NETPDL_GT,
    NETPDL_LE,
    NETPDL_BIT_AND,
    NETPDL_BIT_OR,
    NETPDL_BIT_XOR,
    NETPDL_SHIFT_LEFT,
    NETPDL_SHIFT_RIGHT,
    NETPDL_ADD,
    NETPDL_SUBTRACT,
    NETPDL_MULTIPLY,
    NETPDL_DIVIDE,
    NETPDL_REMAINDER,
};

struct netpdl_expression {
    enum netpdl_operator kind;
    struct netpdl_place place;
    uint32_t number; /* or the size of `text` */
    const char *text;
    const struct netpdl_field *field;
    const struct netpdl_variable *variable;
    const struct netpdl_expression *operands[3];
};

/* The ids of the variables that every database has. */
enum {
    NETPDL_LINK_LAYER,
    NETPDL_PACKET,
    NETPDL_FRAME_LENGTH,
    NETPDL_PACKET_LENGTH,
    NETPDL_CURRENT_OFFSET,
    NETPDL_PROTOCOL_OFFSET,
    NETPDL_PREVIOUS_PROTOCOL,
    NETPDL_VERIFY_RESULT,
    NETPDL_BUILT_IN_COUNT,
};

/* Values of $protoverify_result. Higher ones make a candidate the fallback. */
enum {
    NETPDL_NOT_FOUND,
    NETPDL_FOUND,
};

struct netpdl_variable {
    const char *name; /* with its $, or its % if it is an alias */
    uint32_t id;
    const char *initial; /* or what an alias stands for; may be NULL */
    bool is_buffer, is_static, is_assigned;
};

/* All the <field> elements of one name in one protocol. */
struct netpdl_field {
    const char *name;
    uint32_t id;     /* in the database */
    uint32_t number; /* in the protocol */
    struct netpdl_field_layout layout;
    uint32_t element_count;
    bool is_number;     /* every element has a fixed size of up to 4 bytes */
    bool is_ip_address; /* as its showtemplate says */
    bool is_mixed;      /* its elements differ in mask or byte order */
};

enum netpdl_node_kind {
    NETPDL_UNSUPPORTED, /* `value` is the problem */
    NETPDL_FIXED_FIELD,
    NETPDL_VARIABLE_FIELD,
    NETPDL_PADDING_FIELD,
    NETPDL_TOKEN_FIELD, /* `value` is the text that ends it */
    NETPDL_REST_FIELD,
    NETPDL_BLOCK,
    NETPDL_IF,
    NETPDL_SWITCH, /* its body is cases, and `otherwise` the default */
    NETPDL_CASE,
    NETPDL_SIZE_LOOP,
    NETPDL_COUNTED_LOOP,
    NETPDL_WHILE_LOOP,
    NETPDL_DO_LOOP,
    NETPDL_BREAK,
    NETPDL_CONTINUE,
    NETPDL_ASSIGN,
    NETPDL_NEXT,
    NETPDL_CANDIDATE,
};

struct netpdl_node {
    enum netpdl_node_kind kind;
    struct netpdl_place place;
    const struct netpdl_expression *value;
    const struct netpdl_expression *second; /* a case's maxvalue; a token field's enddiscard */
    struct netpdl_node *body, *otherwise, *missing, *next;

    struct netpdl_field *field;
    uint32_t size; /* or a padding's unit */
    uint32_t mask;
    bool overlays_next; /* a bit field whose bytes the next one shares */
    bool is_little_endian;

    bool ignores_case, is_preferred;
    const struct netpdl_variable *variable;
    const struct netpdl_protocol *target;
};

struct netpdl_edge {
    const struct netpdl_protocol *target;
    bool is_preferred;
};

struct netpdl_protocol {
    const char *name;
    uint32_t id;
    struct netpdl_node *verify, *before, *format, *after, *encapsulation;
    NV_VECTOR(struct netpdl_field *) fields;
    NV_VECTOR(const char *) field_names;
    NV_VECTOR(struct netpdl_edge) edges;
    uint32_t fixed_size;
    uint32_t layer; /* 0 if no Ethernet frame can hold it */
    bool is_link;   /* it lies below IP */
};

struct netpdl_database {
    NV_VECTOR(void *) allocations;
    bool is_out_of_memory;
    size_t steps;
    NV_VECTOR(struct netpdl_protocol *) protocols;
    NV_VECTOR(const char *) protocol_names;
    NV_VECTOR(struct netpdl_variable *) variables;
    NV_VECTOR(const char *) paths; /* of its files */
    uint32_t field_count;
    uint32_t network_layer; /* that of IP */
    const struct netpdl_protocol *start;
    const struct netpdl_protocol *fallback, *padding; /* defaultproto and etherpadding, or NULL */
};

/* Zeroed memory, and a terminated copy. Each returns NULL and marks the database on failure. */
void *netpdl_allocate(struct netpdl_database *database, size_t size);
char *netpdl_copy(struct netpdl_database *database, const char *text, size_t size);

/* Reads the file with the entities that it includes, and returns its root or NULL. */
const struct netpdl_element *netpdl_read_xml(struct netpdl_database *database, const char *path,
                                             struct nv_error *error);
const char *netpdl_attribute(const struct netpdl_element *element, const char *name);
bool netpdl_attribute_is(const struct netpdl_element *element, const char *name, const char *value);
/* Where the attribute's value starts, or else the element. */
struct netpdl_place netpdl_attribute_place(const struct netpdl_element *element, const char *name);

#define netpdl_fail_at(error, place, ...)                                                          \
    nv_fail_at(error, (place).source, (place).offset, __VA_ARGS__)

bool netpdl_check_steps(const struct netpdl_database *database, struct netpdl_place place,
                        struct nv_error *error);

/* `budget` is the number of elements that may still be read. */
bool netpdl_read_protocol(struct netpdl_database *database, struct netpdl_protocol *protocol,
                          const struct netpdl_element *element, uint32_t *budget,
                          struct nv_error *error);

/* These never return NULL: what is wrong becomes a NETPDL_PROBLEM. */
const struct netpdl_expression *netpdl_read_expression(struct netpdl_database *database,
                                                       struct netpdl_protocol *protocol,
                                                       const char *text, struct netpdl_place place);
const struct netpdl_expression *netpdl_read_token(struct netpdl_database *database,
                                                  const char *text, struct netpdl_place place);
const struct netpdl_expression *netpdl_problem(struct netpdl_database *database,
                                               struct netpdl_place place, const char *message);

/* Decimal, 0x or 0b, and nothing else. */
bool netpdl_parse_number(const char *text, size_t size, uint32_t *number);

struct netpdl_field *netpdl_field_named(const struct netpdl_protocol *protocol, const char *name);
struct netpdl_variable *netpdl_variable_named(const struct netpdl_database *database,
                                              const char *name);

uint32_t netpdl_initial_value(const struct netpdl_variable *variable);

/* Fills in the layouts of its fields, and its fixed size. */
void netpdl_lay_out(struct netpdl_protocol *protocol);
bool netpdl_assign_layers(struct netpdl_database *database);

/* Whether `test` holds for the node or any inside it; and the same for each node of a list. */
typedef bool netpdl_node_test(const struct netpdl_node *node, const void *context);
bool netpdl_node_holds(const struct netpdl_node *node, netpdl_node_test *test, const void *context);
bool netpdl_list_holds(const struct netpdl_node *list, netpdl_node_test *test, const void *context);
