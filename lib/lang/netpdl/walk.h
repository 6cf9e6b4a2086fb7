/*
 * Emits a parser that goes from header to header and shows each to a visitor.
 *
 * Only what is needed gets parsed. That is learnt by emitting: to read a field or variable that was
 * not being kept asks for it, and the code is then thrown away and emitted again.
 */
#pragma once

#include "lang/netpdl/values.h"

enum {
    NETPDL_MAX_RETURNS = 16, /* in one packet, to protocols that were already passed */
    NETPDL_MAX_ROUNDS = 64,  /* of one loop */
};

struct netpdl_header;

/* These may be called several times over for the same code, and must only emit. */
struct netpdl_visitor {
    /* The header is whole. */
    void (*visit)(void *context, struct netpdl_header *header);
    /* If not NULL, says whether `occur` is to see each occurrence of a field, as it is parsed. */
    bool (*watches)(void *context, const struct netpdl_field *field);
    void (*occur)(void *context, struct netpdl_header *header, const struct netpdl_node *node,
                  struct netpdl_range range);
    /* If not NULL, called before a header that nothing wanted follows. It may skip to `done`. */
    void (*approach)(void *context, const struct netpdl_protocol *protocol, netil_label_id done);
    void *context;
};

struct netpdl_route {
    struct netpdl_walk walk; /* with no `bytes.load`, it reads the current packet */
    uint32_t link_type;
    const bool *wanted;  /* by protocol id */
    bool follows_all;    /* encapsulations that are not preferred too */
    bool notes_straying; /* by setting `astray_local` to 1 when it takes one of those */
    uint32_t astray_local;
    bool enters_tunnels;
    bool wants_first_only; /* of each protocol */
    bool stays;            /* in the first header */
    struct netpdl_visitor visitor;
};

/* Falls through when there is nothing more to find. It gives back the locals that it takes. */
bool netpdl_emit_walk(struct netil_emitter *emitter, const struct netpdl_route *route,
                      struct nv_error *error);

/* Marks, by id, each protocol that may come after one. */
void netpdl_find_reachable(const struct netpdl_route *route, const struct netpdl_protocol *from,
                           bool *reachable);

/* False if `startproto` surely has no first header for it. */
bool netpdl_knows_link_type(const struct netpdl_database *database, uint32_t link_type);

/* What has been asked of a field or variable, and the locals that keep it. */
struct netpdl_slot {
    bool needs_value, needs_place;
    uint32_t value, offset, size;
};

struct netpdl_visit {
    const struct netpdl_protocol *protocol;
    struct netpdl_value offset;
    netil_label_id label;
    bool is_emitted, is_rare;
};

struct netpdl_walker {
    struct netil_emitter *emitter;
    const struct netpdl_route *route;
    struct nv_error *error;
    bool failed, has_learnt;
    struct netpdl_slot *fields, *variables; /* by id */
    bool *is_useful, *needs_end;            /* by protocol id */
    bool needs_returns;
    uint32_t offset_local, limit_local, returns_local;
    uint32_t next_previous_local; /* what $prevproto becomes in the next header */
    NV_VECTOR(struct netpdl_visit) visits;
    netil_label_id done, gave_up; /* the second is for what few packets do */
};

struct netpdl_loop {
    netil_label_id next_round, end;
    uint32_t offset_local;
};

/* The state of the parser at one point of the code. `offset` never passes `limit`. */
struct netpdl_header {
    struct netpdl_walker *walker;
    struct netil_emitter *emitter;
    const struct netpdl_protocol *protocol;
    struct netpdl_value start, offset, limit;
    uint32_t available;       /* bytes from `offset` that are known to be there */
    uint32_t proven;          /* the same from `start` */
    netil_label_id cut_short; /* where to go when bytes are missing */
    const struct netpdl_loop *loop;
    bool may_start_over; /* it is IP at a constant offset, and may leave options to other code */
    bool has_slots;      /* its fields are being kept */
    bool is_nested;      /* `limit` is that of a field or loop */
};

/* Emits the header's code up to its encapsulation. */
void netpdl_parse_header(struct netpdl_header *header);
void netpdl_emit_code(struct netpdl_header *header, const struct netpdl_node *list);
void netpdl_emit_statement(struct netpdl_header *header, const struct netpdl_node *node);

/* Jumps to the header that follows, or else to the walk's end. */
void netpdl_emit_encapsulation(struct netpdl_header *header, bool leads_the_way);

/* Whether the route takes an encapsulation, which is preferred or not. */
bool netpdl_follows(const struct netpdl_route *route, const struct netpdl_protocol *from,
                    struct netpdl_edge edge, bool leads_the_way);

/* The code for a protocol at that offset. An offset that varies must be in the walker's local. */
const struct netpdl_visit *netpdl_visit_for(struct netpdl_walker *walker,
                                            const struct netpdl_protocol *protocol,
                                            struct netpdl_value offset);

/* Where the same header is parsed by the code for any offset. */
netil_label_id netpdl_start_over(struct netpdl_header *header);

struct netpdl_branch {
    const struct netpdl_node *list;
    netil_label_id label;
    bool is_common; /* and so worth a test of its own */
};
typedef NV_VECTOR(struct netpdl_branch) netpdl_branches;

/* Lists the branches of an <if> or <switch>, with no labels yet. The default one is last. */
void netpdl_list_branches(struct netpdl_header *header, const struct netpdl_node *node,
                          netpdl_branches *branches);
/* Jumps to the label of the branch that is taken. */
void netpdl_dispatch(struct netpdl_header *header, const struct netpdl_node *node,
                     const netpdl_branches *branches);

void netpdl_ask(struct netpdl_walker *walker, bool *need);
void netpdl_refuse(struct netpdl_walker *walker, struct netpdl_place place, const char *message);

/* Where the header's payload starts. */
struct netpdl_value netpdl_header_end(struct netpdl_header *header);

/* Of the last occurrence. If there is none, the value is 0 and the offset is NETPDL_ABSENT. */
struct netpdl_value netpdl_field_value(struct netpdl_header *header,
                                       const struct netpdl_field *field);
struct netpdl_range netpdl_field_range(struct netpdl_header *header,
                                       const struct netpdl_field *field);
void netpdl_jump_if_absent(struct netpdl_header *header, const struct netpdl_field *field,
                           netil_label_id label);
struct netpdl_value netpdl_decode(struct netpdl_header *header, struct netpdl_range range,
                                  uint32_t mask, bool is_little_endian);

struct netpdl_value netpdl_evaluate(struct netpdl_header *header,
                                    const struct netpdl_expression *expression);
/* Jumps if the expression's truth is `sense`. */
void netpdl_test(struct netpdl_header *header, const struct netpdl_expression *expression,
                 bool sense, netil_label_id label);
void netpdl_compare_buffers(struct netpdl_header *header, const struct netpdl_expression *left,
                            enum netpdl_operator relation, const struct netpdl_expression *right,
                            bool ignores_case, netil_label_id label);
