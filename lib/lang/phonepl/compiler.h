/*
 * What the parts of the compiler share. It checks types and emits NetIL in one walk over the tree,
 * expanding calls and folding constants as it goes. Code that cannot run is checked but not
 * emitted.
 */
#pragma once

#include "lang/load.h"
#include "lang/phonepl/values.h"

enum {
    PL_MAX_PROTOCOLS = 32, /* that one handler looks for */
    PL_BUCKETS = 1024,
    PL_SPARE_LOCALS = 24, /* left unused rather than moving a value down over them */
    PL_NO_PORT = UINT16_MAX,
};

enum pl_symbol_class {
    PL_VALUE_SYMBOL,
    PL_TYPE_SYMBOL,
    PL_FUNCTION_SYMBOL,
};

struct pl_symbol {
    const char *name;
    enum pl_symbol_class class;
    const struct pl_node *declaration;
    struct pl_value value; /* its type is NULL until it is first needed */
    bool is_resolving;
    const struct pl_stream *stream;
    struct pl_symbol *next;
};

struct pl_label {
    netil_label_id id;
    bool is_used;
};

/* One expansion of a function. */
struct pl_frame {
    const struct pl_node *function;
    const struct pl_value *coprocessor; /* that it belongs to */
    struct pl_symbol *scope;
    const struct pl_type *result_type;
    struct pl_value result;
    bool has_returned; /* by the only way out */
    bool is_chosen;    /* the result is a variable, set on one of several ways out */
    struct pl_label end, *on_break, *on_continue;
    uint32_t choices; /* made at run time, around the statement in hand */
    uint32_t depth;
    struct pl_frame *caller;
};

/* What the first pass learns about a handler. */
struct pl_notes {
    struct pl_survey survey;
    struct netpdl_wanted_header wanted[PL_MAX_PROTOCOLS];
    uint32_t wanted_count, hot_count; /* those that only cold functions ask for come last */
    struct pl_notes *next;
};

/* A parameter of the constructor. */
struct pl_stream {
    struct pl_symbol *symbol;
    uint32_t first_input, inputs, count;
};

/* State in data memory. A reload keeps it if a handler changes it. */
struct pl_variable {
    struct netil_kept kept;
    bool changes;
};

/* What lasts through both passes. */
struct pl_program {
    struct pl_unit unit;
    const struct nv_load_options *options;
    struct pl_node *declarations;
    const struct pl_node *class, *constructor;
    struct netpdl_database *database; /* loaded when first needed */
    struct pl_notes *notes;
    bool is_output[IR_MAX_PORTS]; /* for each stream */
    json_t *owned;                /* an array of the JSON values that the compiler made */
    struct netil_emitter emitter;
    nv_buffer scratch;
};

struct pl_compiler {
    struct pl_program *program;
    struct pl_unit *unit;
    struct netil_module *module;
    struct netil_emitter *emitter;
    bool is_surveying;
    struct pl_symbol *globals[PL_BUCKETS];
    struct pl_stream streams[IR_MAX_PORTS];
    uint32_t stream_count;
    const struct pl_node *timers[IR_MAX_TIMERS];
    struct pl_variable *variables; /* NETIL_MAX_KEPT of them */
    uint32_t variable_count;

    /* Where the walk is. */
    struct pl_place place;
    struct pl_frame *frame;
    uint32_t nesting, steps;
    bool is_reachable;
    bool needs_constant;
    bool ignores_faults; /* of a constant in code that cannot run, where any value will do */
    bool is_cold;
    bool is_steering;     /* so naming a stream does not make it an output */
    bool is_starting;     /* in the init handler */
    uint32_t loops;       /* around it, in all frames */
    uint32_t kept_locals; /* those below hold the result of a call in progress */

    /* The handler in hand. */
    struct pl_notes *notes, **next_notes;
    uint32_t next_event;
    pl_handle next_handle;
    uint32_t first_label;
    uint32_t scratch_start, scratch_used, scratch_local;
    bool uses_scratch;
    struct pl_word has_shared; /* a local: whether a packet was sent while the mbuf stayed */
    bool may_share;
};

#define pl_fail(c, ...) pl_fail_at((c)->unit, (c)->place, __VA_ARGS__)

/* program.c: reads the main file, the built-in ones and all that they import. */
/* Adds the imports to `names`, as a module's `source_name` has them. */
void pl_read_program(struct pl_program *program, const struct nv_source_text *source,
                     nv_buffer *names);
bool pl_is_stream_class(const char *name);

/* symbols.c */
void pl_declare_globals(struct pl_compiler *c);
struct pl_symbol *pl_add_global(struct pl_compiler *c, const struct pl_node *declaration,
                                enum pl_symbol_class class);
struct pl_symbol *pl_add_local(struct pl_compiler *c, const char *name, struct pl_value value);
/* The first symbol of that name after `previous`, or NULL. The program's hide the built-in ones. */
bool pl_is_visible(const struct pl_compiler *c, const struct pl_node *declaration);
struct pl_symbol *pl_find_builtin_function(struct pl_compiler *c, const char *name);
struct pl_symbol *pl_find_global(struct pl_compiler *c, const char *name,
                                 enum pl_symbol_class class, const struct pl_symbol *previous);
struct pl_symbol *pl_find_symbol(struct pl_compiler *c, const char *name,
                                 enum pl_symbol_class class);
void pl_offer_symbols(struct pl_compiler *c, enum pl_symbol_class class,
                      struct nv_suggestion *suggestion);
/* Fails, after adding the nearest name to the error. */
_Noreturn void pl_fail_suggesting(struct pl_compiler *c, const struct nv_suggestion *suggestion);

/* globals.c */
struct pl_value pl_resolve(struct pl_compiler *c, struct pl_symbol *symbol);
void pl_resolve_globals(struct pl_compiler *c);
struct pl_value pl_evaluate_constant(struct pl_compiler *c, const struct pl_node *node,
                                     const struct pl_type *type);
struct pl_value pl_field_default(struct pl_compiler *c, const struct pl_field *field);

/* parameters.c */
/* Has the program free the value in the end. */
json_t *pl_own(struct pl_compiler *c, json_t *value);
struct pl_value pl_text_of(struct pl_compiler *c, const json_t *json);
struct pl_value pl_read_parameter(struct pl_compiler *c, const struct pl_node *declaration);
void pl_check_parameter_names(struct pl_compiler *c);
/* Fails with a message of the program's, at the parameter that it starts with if there is one. */
_Noreturn void pl_refuse(struct pl_compiler *c, const char *message);
/* NULL for `none`. */
json_t *pl_to_json(struct pl_compiler *c, struct pl_value value);

/* types.c */
const struct pl_type *pl_find_type(struct pl_compiler *c, const char *name);
const struct pl_type *pl_type_of(struct pl_compiler *c, const struct pl_node *node);
const struct pl_type *pl_define_type(struct pl_compiler *c, const struct pl_node *declaration);
const struct pl_type *pl_optional_of(struct pl_compiler *c, const struct pl_type *element);
const struct pl_type *pl_array_of(struct pl_compiler *c, const struct pl_type *element,
                                  uint32_t length);
const struct pl_type *pl_header_type(struct pl_compiler *c, const struct netpdl_protocol *protocol);
const struct pl_type *pl_type_written_as(enum pl_notation notation);
bool pl_same_type(const struct pl_type *a, const struct pl_type *b);
/* Differs between types whose bytes mean something else. */
uint32_t pl_fingerprint(const struct pl_type *type, uint32_t start);
/* Bytes of the first `words` words of plain data. */
uint32_t pl_size_of_words(const struct pl_type *type, uint32_t words);
/* Bytes of plain data or an array of it; fails on any other type. */
uint32_t pl_size_of(struct pl_compiler *c, const struct pl_type *type);
/* A field's position, and its first word if `word` is not NULL. */
uint32_t pl_find_field(struct pl_compiler *c, const struct pl_type *type, const char *name,
                       uint32_t *word);

/* code.c */
void pl_visit(struct pl_compiler *c, struct pl_place place);
void pl_put(struct pl_compiler *c, const char *mnemonic, uint32_t operand);
void pl_put_pair(struct pl_compiler *c, const char *mnemonic, uint32_t first, uint32_t second);
void pl_push(struct pl_compiler *c, struct pl_word word);
/* Pushes the words, then puts the instruction. */
#define pl_apply(c, mnemonic, operand, ...)                                                        \
    pl_apply_to(c, mnemonic, operand, (struct pl_word[]){__VA_ARGS__},                             \
                NV_COUNT(((struct pl_word[]){__VA_ARGS__})))
void pl_apply_to(struct pl_compiler *c, const char *mnemonic, uint32_t operand,
                 const struct pl_word *words, size_t count);
struct pl_word pl_pop(struct pl_compiler *c);
void pl_set(struct pl_compiler *c, struct pl_word local, struct pl_word word);
/* A new local that holds the word's present value. */
struct pl_word pl_snapshot(struct pl_compiler *c, struct pl_word word);
void pl_release_locals(struct pl_compiler *c, uint32_t mark);
struct pl_label pl_new_label(struct pl_compiler *c);
void pl_place_label(struct pl_compiler *c, const struct pl_label *label);
void pl_jump(struct pl_compiler *c, struct pl_label *label);
void pl_jump_if(struct pl_compiler *c, struct pl_word a, enum ir_condition condition,
                struct pl_word b, struct pl_label *label);
/* `labels` has one for each of the keys, and then the default. */
void pl_switch(struct pl_compiler *c, struct pl_word word, const uint32_t *keys,
               struct pl_label **labels, uint32_t count);
/* Puts an instruction that ends the handler, such as pkt.drop or fault, under a reason. */
void pl_end_handler(struct pl_compiler *c, const char *mnemonic, const char *reason);
/* Does so unless the condition holds. What follows counts as reachable. */
void pl_insist(struct pl_compiler *c, struct pl_word a, enum ir_condition condition,
               struct pl_word b, const char *mnemonic, const char *reason);
uint32_t pl_reason(struct pl_compiler *c, const char *name);
enum ir_condition pl_opposite(enum ir_condition condition);
/* Records what is done with packet values, or in the second pass gives the facts about it. */
struct pl_event pl_note(struct pl_compiler *c, enum pl_event_kind kind, pl_handle source,
                        pl_handle result);
pl_handle pl_new_handle(struct pl_compiler *c);

/* words.c */
struct pl_word pl_compute(struct pl_compiler *c, enum ir_op op, struct pl_word a, struct pl_word b);
struct pl_word pl_compute_with(struct pl_compiler *c, enum ir_op op, struct pl_word a, uint32_t b);
struct pl_word pl_is_less(struct pl_compiler *c, struct pl_word a, struct pl_word b);
struct pl_word pl_lesser(struct pl_compiler *c, struct pl_word a, struct pl_word b);
struct pl_word pl_greater(struct pl_compiler *c, struct pl_word a, struct pl_word b);
/* Reverses the low `width` bytes, and clears the others. */
struct pl_word pl_swap_bytes(struct pl_compiler *c, struct pl_word word, uint32_t width);
/* To 16 bits, in ones' complement. */
struct pl_word pl_fold_sum(struct pl_compiler *c, struct pl_word sum);
struct pl_word pl_add_halves(struct pl_compiler *c, struct pl_word word);
struct pl_word *pl_new_words(struct pl_compiler *c, uint32_t count);
struct pl_value pl_scalar(struct pl_compiler *c, const struct pl_type *type, struct pl_word word);
bool pl_is_constant(struct pl_value value);

/* convert.c */
bool pl_converts(struct pl_value value, const struct pl_type *type);
struct pl_value pl_convert(struct pl_compiler *c, struct pl_value value,
                           const struct pl_type *type);
struct pl_value pl_cast(struct pl_compiler *c, struct pl_value value, const struct pl_type *type);
/* The value in an optional one; where there is none, the packet is dropped. */
struct pl_value pl_unwrap(struct pl_compiler *c, struct pl_value value);
void pl_jump_if_present(struct pl_compiler *c, struct pl_value optional, bool present,
                        struct pl_label *label);
struct pl_value pl_zero(struct pl_compiler *c, const struct pl_type *type);
const struct pl_type *pl_common_type(struct pl_compiler *c, struct pl_value a, struct pl_value b);
struct pl_word pl_to_word(struct pl_compiler *c, struct pl_value value);

/* storage.c */
struct pl_value pl_load(struct pl_compiler *c, struct pl_value value);
void pl_store(struct pl_compiler *c, struct pl_value target, struct pl_value value);
struct pl_value pl_new_variable(struct pl_compiler *c, const struct pl_type *type);
struct pl_value pl_record_field(struct pl_compiler *c, struct pl_value record, const char *name);
struct pl_value pl_element(struct pl_compiler *c, struct pl_value array, struct pl_word index);
uint32_t pl_add_rodata(struct pl_compiler *c, const void *bytes, uint32_t size);
struct pl_value pl_array_in_rodata(struct pl_compiler *c, const struct pl_type *element,
                                   const struct pl_word *words, uint32_t length);
struct pl_value pl_constant_array(struct pl_compiler *c, const struct pl_node *list,
                                  const struct pl_type *type);
struct pl_value pl_local_array(struct pl_compiler *c, const struct pl_type *type,
                               const struct pl_node *initial);
struct pl_word pl_take_scratch(struct pl_compiler *c, struct pl_word size);
void pl_reset_scratch(struct pl_compiler *c);
uint32_t pl_scratch_size(void);

/* operators.c */
struct pl_value pl_unary(struct pl_compiler *c, const char *mark, struct pl_value value);
struct pl_value pl_binary(struct pl_compiler *c, const char *mark, struct pl_value a,
                          struct pl_value b);

/* conditions.c */
bool pl_is_condition(const struct pl_node *node);
/* Jumps if the expression's truth is `when`. */
void pl_branch(struct pl_compiler *c, const struct pl_node *node, bool when,
               struct pl_label *label);
struct pl_value pl_evaluate_condition(struct pl_compiler *c, const struct pl_node *node);
/* For `?:` and `??`. */
struct pl_value pl_evaluate_choice(struct pl_compiler *c, const struct pl_node *node);

/* expression.c: the first leaves what is in memory there. */
struct pl_value pl_locate(struct pl_compiler *c, const struct pl_node *node);
struct pl_value pl_evaluate(struct pl_compiler *c, const struct pl_node *node);
void pl_descend(struct pl_compiler *c, const struct pl_node *node);

/* statement.c */
void pl_compile_statement(struct pl_compiler *c, const struct pl_node *node);
/* Moves a value's locals to `mark` and gives back those above. */
struct pl_value pl_move_down(struct pl_compiler *c, struct pl_value value, uint32_t mark);
/* Names a value in the frame. With no `mark` it is not copied, unless the name is assigned to. */
void pl_bind(struct pl_compiler *c, const char *name, struct pl_value value, const uint32_t *mark);

/* branches.c */
void pl_compile_if(struct pl_compiler *c, const struct pl_node *node);
void pl_compile_switch(struct pl_compiler *c, const struct pl_node *node);
void pl_compile_for(struct pl_compiler *c, const struct pl_node *node);

/* calls.c */
struct pl_arguments {
    struct pl_value *values;
    uint32_t count;
    bool is_statement; /* the call's result is not used */
};

struct pl_arguments pl_evaluate_arguments(struct pl_compiler *c, const struct pl_value *first,
                                          const struct pl_node *list);
struct pl_value pl_compile_call(struct pl_compiler *c, const struct pl_node *node,
                                bool is_statement);
struct pl_value pl_call_builtin_function(struct pl_compiler *c, const char *name, struct pl_value a,
                                         struct pl_value b);
struct pl_value pl_expand(struct pl_compiler *c, const struct pl_node *function,
                          const struct pl_value *coprocessor, struct pl_arguments arguments);
void pl_compile_return(struct pl_compiler *c, const struct pl_node *node);

/* builtins.c */
struct pl_builtin {
    const char *name;
    uint32_t first_kinds; /* a mask of the enum pl_kind that the first argument may be; 0 for any */
    uint8_t least, most;  /* arguments */
    struct pl_value (*compile)(struct pl_compiler *c, struct pl_arguments arguments);
};

#define PL_KIND(kind) (1U << PL_IS_##kind)
#define PL_VOID_VALUE ((struct pl_value){.type = &pl_void})

/* Each ends with a NULL name. */
extern const struct pl_builtin pl_general_builtins[], pl_byte_builtins[], pl_packet_builtins[],
    pl_header_builtins[], pl_stream_builtins[], pl_coprocessor_builtins[];

/* The type that an argument names, or else has. */
const struct pl_type *pl_type_argument(struct pl_value value);
uint32_t pl_constant_number(struct pl_compiler *c, struct pl_value value);

/* bytes.c */
/* Where bytes can be read and written in place: the mbuf, or scratch memory from `address` on. */
struct pl_window {
    bool is_mbuf;
    struct pl_word address;
    const struct pl_word *mixed; /* or, only for reading, the words of a packet that has both */
};

struct pl_word pl_window_load(struct pl_compiler *c, struct pl_window window, struct pl_word offset,
                              uint32_t width);
void pl_window_store(struct pl_compiler *c, struct pl_window window, struct pl_word offset,
                     uint32_t width, struct pl_word word);
struct pl_value pl_bytes_at(struct pl_compiler *c, struct pl_word address, struct pl_word size);
struct pl_value pl_window_read(struct pl_compiler *c, struct pl_window window,
                               struct pl_word offset, const struct pl_type *type);
/* A part is whatever concat() takes. */
void pl_window_write(struct pl_compiler *c, struct pl_window window, struct pl_word offset,
                     struct pl_value part);
struct pl_word pl_part_size(struct pl_compiler *c, struct pl_value part);
struct pl_value pl_concat(struct pl_compiler *c, struct pl_value *parts, uint32_t count);
void pl_check_range(struct pl_compiler *c, struct pl_word offset, struct pl_word size,
                    struct pl_word length);
/* These take a Packet, Bytes or a String. */
struct pl_word pl_length(struct pl_compiler *c, struct pl_value value);
struct pl_value pl_substring(struct pl_compiler *c, struct pl_value value, struct pl_word from,
                             struct pl_word size);
struct pl_value pl_read(struct pl_compiler *c, struct pl_value value, const struct pl_type *type,
                        struct pl_word offset);

/* packets.c */
/* A packet value as one operation finds it. */
struct pl_packet_use {
    struct pl_event facts;
    struct pl_word words[PL_PACKET_WORDS];
};

struct pl_packet_use pl_use_packet(struct pl_compiler *c, struct pl_value packet,
                                   enum pl_event_kind kind);
struct pl_word pl_packet_length(struct pl_compiler *c, const struct pl_packet_use *use);
void pl_packet_copy_out(struct pl_compiler *c, const struct pl_packet_use *use, struct pl_word from,
                        struct pl_word size, struct pl_word to);
/* For reading bytes that are known to be there. */
struct pl_window pl_packet_window(struct pl_compiler *c, const struct pl_packet_use *use);
/* For a use that has a result: a window on its first `end` bytes, which may be changed. */
struct pl_window pl_begin_edit(struct pl_compiler *c, struct pl_packet_use *use,
                               struct pl_word end);
struct pl_value pl_derived_packet(struct pl_compiler *c, struct pl_packet_use *use);
/* Makes the mbuf equal to the value, which must be the last in use unless it is so already. */
void pl_make_whole(struct pl_compiler *c, struct pl_packet_use *use);
void pl_require_last(struct pl_compiler *c, struct pl_event facts, const char *action);
/* Pushes the operands of pkt.splice and pkt.sendpart. */
void pl_push_packet(struct pl_compiler *c, const struct pl_packet_use *use);
struct pl_value pl_whole_packet(struct pl_compiler *c, pl_handle handle);
struct pl_value pl_subpacket(struct pl_compiler *c, struct pl_value packet, struct pl_word from,
                             const struct pl_word *to);
struct pl_value pl_new_packet(struct pl_compiler *c, struct pl_arguments arguments);

/* headers.c */
const struct netpdl_protocol *pl_find_protocol(struct pl_compiler *c, const char *name);
/* An optional header of a packet, or after a header; then a tunnel after it may be entered. */
struct pl_value pl_find_header(struct pl_compiler *c, struct pl_value from,
                               const struct netpdl_protocol *protocol, bool may_enter);
/* `owner.name`, for a packet or a header. */
struct pl_value pl_header_member(struct pl_compiler *c, struct pl_value owner, const char *name);
struct pl_value pl_has_field(struct pl_compiler *c, struct pl_value header,
                             const struct pl_node *call);

struct pl_header_field {
    struct netpdl_field_layout layout;
    const struct pl_type *type;
    struct pl_word offset, size;
};

struct pl_header_field pl_describe_field(struct pl_compiler *c, const struct pl_type *header,
                                         const char *name);
/* Also sets its offset in the packet; where it is missing, the packet is dropped. */
struct pl_header_field pl_locate_field(struct pl_compiler *c, struct pl_value header,
                                       const char *name);

/* edits.c */
struct pl_value pl_with(struct pl_compiler *c, struct pl_value owner, const struct pl_node *list);
struct pl_value pl_new_header(struct pl_compiler *c, const struct pl_type *type,
                              const struct pl_node *list);

/* streams.c */
void pl_declare_streams(struct pl_compiler *c);
void pl_note_stream_use(struct pl_compiler *c, const struct pl_symbol *symbol);
void pl_add_ports(struct pl_compiler *c);
void pl_check_main(struct pl_compiler *c);

/* coprocessors.c */
struct pl_value pl_declare_coprocessor(struct pl_compiler *c, const struct pl_node *declaration,
                                       const struct pl_type *type);
void pl_bind_type_arguments(struct pl_compiler *c, const struct pl_type *coprocessor);
/* Packs plain data into whole words, and returns how many. */
uint32_t pl_pack(struct pl_compiler *c, struct pl_value value, struct pl_word *packed);
