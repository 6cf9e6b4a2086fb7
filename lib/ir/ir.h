/*
 * The intermediate representation that every language lowers to and every engine runs.
 *
 * A program is a list of three-address instructions over one file of registers: variables first,
 * then constants. Every operation is defined for all operands. interp/ is the reference.
 *
 * Registers hold 32 bits, or 64 in a wide program. There, the operations before IR_MOVE64 read the
 * low half and clear the high one.
 */
#pragma once

#include "base/macros.h"
#include "base/vector.h"

enum {
    IR_MAX_PORTS = 256,
    IR_MAX_COPIES = 255, /* that one run of a handler may send */
    IR_MAX_TIMERS = 8,
    IR_MAX_SLOTS = 1 << 16,
    IR_MAX_COUNTERS = 1 << 16,
    IR_MAX_STAGES = 4,
    IR_MAX_BOOKMARKS = 8,
    IR_MAX_NOTES = 8, /* values kept with one */
    IR_MAX_MEMORY = 1 << 30,
    IR_DEFAULT_BUDGET = 1 << 20,
    IR_INIT_BUDGET = 1 << 28,
    IR_STAGE_BUDGET = 1 << 10,
};

typedef uint32_t ir_register;

/* Variables that every program has. Operands that an instruction does not use name IR_ZERO. */
enum {
    IR_ZERO,
    IR_CALLING_PORT,
    IR_FIRST_VARIABLE,
};

enum ir_trait {
    IR_WRITES = 1 << 0,       /* sets `dst` */
    IR_JUMPS = 1 << 1,        /* may go to `target` */
    IR_ENDS = 1 << 2,         /* never goes on to the next instruction */
    IR_NEEDS_PACKET = 1 << 3, /* has no meaning in the init handler */
    IR_NEW_PACKET = 1 << 4,   /* changes which packet is the current one */
    IR_HAS_SITE = 1 << 5,     /* uses site `immediate`, whose R0 is the variable `target` */
};

/*
 * name, operands read (a to d), traits, and how many counters from `reason` on it may raise.
 * An address is `a + immediate` modulo 2^32.
 */
#define IR_OPERATIONS(X)                                                                           \
    X(MOVE, 1, IR_WRITES, 0)                                                                       \
    X(ADD, 2, IR_WRITES, 0)                                                                        \
    X(SUB, 2, IR_WRITES, 0)                                                                        \
    X(MUL, 2, IR_WRITES, 0)                                                                        \
    X(DIV, 2, IR_WRITES, 1) /* unsigned; a zero divisor faults */                                  \
    X(MOD, 2, IR_WRITES, 1)                                                                        \
    X(AND, 2, IR_WRITES, 0)                                                                        \
    X(OR, 2, IR_WRITES, 0)                                                                         \
    X(XOR, 2, IR_WRITES, 0)                                                                        \
    X(SHL, 2, IR_WRITES, 0) /* a count over 31 shifts every bit out */                             \
    X(SHR, 2, IR_WRITES, 0)                                                                        \
    X(SAR, 2, IR_WRITES, 0)                                                                        \
    X(ROL, 2, IR_WRITES, 0) /* the count is taken modulo 32 */                                     \
    X(CLZ, 1, IR_WRITES, 0)                                                                        \
    X(BSWAP, 1, IR_WRITES, 0)                                                                      \
    X(TEST, 2, IR_WRITES, 0)   /* 1 if `a condition b`, else 0 */                                  \
    X(SELECT, 3, IR_WRITES, 0) /* a ? b : c */                                                     \
    X(LOAD, 1, IR_WRITES, 1)   /* `width` bytes of `memory`, zero-extended */                      \
    X(STORE, 2, 0, 1)          /* the low `width` bytes of b */                                    \
    X(COPY, 3, 0, 2)           /* c bytes at a in `source` to b in `memory` */                     \
    X(CLEAR_INFO, 0, IR_NEEDS_PACKET, 0)                                                           \
    X(LENGTH, 0, IR_WRITES | IR_NEEDS_PACKET, 0)                                                   \
    X(WIRE_LENGTH, 0, IR_WRITES | IR_NEEDS_PACKET, 0)                                              \
    X(COMPARE, 3, IR_WRITES | IR_NEEDS_PACKET, 1) /* c packet bytes at a and at b: -1, 0, 1 */     \
    X(SCAN, 2, IR_WRITES | IR_NEEDS_PACKET, 1)    /* for `width` bytes of b, from a on */          \
    X(SUM, 2, IR_WRITES, 1)                   /* ones' complement, of b bytes at a in `memory` */  \
    X(CRC, 2, IR_WRITES | IR_NEEDS_PACKET, 1) /* of b bytes at a */                                \
    X(CRC_WORD, 2, IR_WRITES, 0)              /* continues a over b, high byte first */            \
    X(RANDOM, 0, IR_WRITES, 0)                                                                     \
    X(SECONDS, 0, IR_WRITES, 0)                                                                    \
    X(MICROSECONDS, 0, IR_WRITES, 0)                                                               \
    X(MILLISECONDS, 0, IR_WRITES, 0)                                                               \
    X(REPLICA, 0, IR_WRITES, 0)                                                                    \
    X(COUNT, 2, 0, 1)    /* adds b to number a of the `target` counters from `immediate` on */     \
    X(CHARGE, 1, 0, 1)   /* takes a from the budget; every backward jump lands on one */           \
    X(COLD, 0, 0, 0)     /* what follows is rare, so it is neither compiled nor batched */         \
    X(RARE, 0, 0, 0)     /* does nothing; few packets come this way */                             \
    X(PREFETCH, 1, 0, 0) /* does nothing; the first stage starts to load data memory at a */       \
    X(JUMP, 0, IR_JUMPS | IR_ENDS, 0)                                                              \
    X(BRANCH, 2, IR_JUMPS, 0)                                                                      \
    X(SWITCH, 1, 0, 0) /* `immediate` cases from number `target` on; else the next instruction */  \
    X(SEND, 0, IR_ENDS | IR_NEEDS_PACKET, 1) /* to port `immediate` */                             \
    X(SEND_COPY, 0, IR_NEEDS_PACKET, 3)                                                            \
    X(PUT, 0, IR_NEEDS_PACKET | IR_NEW_PACKET, 2) /* sends, and goes on with no packet */          \
    /* The packet becomes b bytes of data memory at a, then d of its own from c on. */             \
    X(SPLICE, 4, IR_NEEDS_PACKET | IR_NEW_PACKET, 4)                                               \
    X(SEND_PART, 4, IR_NEEDS_PACKET, 5) /* sends what SPLICE would make, and keeps the packet */   \
    /* `width` bytes at d of what a SPLICE with the same a, b and c would make. */                 \
    X(LOAD_PART, 4, IR_WRITES | IR_NEEDS_PACKET, 2)                                                \
    X(RETIRE, 0, IR_ENDS | IR_NEEDS_PACKET, 1) /* frees the packet; a copy sent counts as it */    \
    X(HOLD, 1, IR_NEEDS_PACKET | IR_NEW_PACKET, 2) /* moves the packet to slot a */                \
    X(TAKE, 1, IR_NEEDS_PACKET | IR_NEW_PACKET, 2)                                                 \
    X(IS_HELD, 1, IR_WRITES, 1)                                                                    \
    X(DROP, 0, IR_ENDS, 1)                                                                         \
    X(CREATE, 1, IR_NEEDS_PACKET | IR_NEW_PACKET,                                                  \
      3) /* a packet of a zero bytes replaces the current one */                                   \
    X(DELETE, 0, IR_NEEDS_PACKET | IR_NEW_PACKET, 1)                                               \
    X(RECEIVE, 0, IR_NEEDS_PACKET | IR_NEW_PACKET, 1) /* pulls from port `immediate` */            \
    X(WAIT, 0, IR_NEEDS_PACKET | IR_NEW_PACKET, 1)    /* the same; suspends until there is one */  \
    X(YIELD, 0, IR_ENDS | IR_NEEDS_PACKET, 0)         /* hands the packet to whoever pulled */     \
    X(SET_TIMER, 1, 0, 0)                /* timer `immediate` gets a period of a microseconds */   \
    X(ATOMIC_ADD, 2, IR_WRITES, 2)       /* adds b to the shared word at a; gives the old value */ \
    X(INIT_COPROCESSOR, 2, IR_WRITES, 0) /* with rodata from a on; if b, failing is fatal */       \
    X(INVOKE, 0, IR_HAS_SITE, 1)                                                                   \
    X(ASK, 0, IR_HAS_SITE | IR_ENDS, 0) /* in a stage: notes the call that is to be expected */    \
    X(ASSUME, 0, IR_HAS_SITE, 0)        /* in a stage: takes the likely results of a call */       \
    X(STOP, 0, IR_ENDS, 0)              /* in a stage: nothing to ask for this packet */           \
    /* See bookmarks.h. `immediate` is the number of a note or a bookmark of this packet. */       \
    X(NOTE, 1, 0, 0)                                                                               \
    X(NOTED, 0, IR_WRITES, 0)                                                                      \
    X(MARK, 0, 0, 0)                                                                               \
    X(IF_MARKED, 0, IR_JUMPS, 0)                                                                   \
    X(UNMARK, 0, 0, 0)     /* voids those of the whole burst */                                    \
    X(EXIT, 0, IR_ENDS, 1) /* asks the host to stop with status `immediate` */                     \
    X(MOVE64, 1, IR_WRITES, 0)                                                                     \
    X(ADD64, 2, IR_WRITES, 0)                                                                      \
    X(SUB64, 2, IR_WRITES, 0)                                                                      \
    X(MUL64, 2, IR_WRITES, 0)                                                                      \
    X(DIV64, 2, IR_WRITES, 0) /* by zero gives 0 */                                                \
    X(MOD64, 2, IR_WRITES, 0) /* by zero gives a */                                                \
    X(SDIV64, 2, IR_WRITES, 0)                                                                     \
    X(SMOD64, 2, IR_WRITES, 0)                                                                     \
    X(AND64, 2, IR_WRITES, 0)                                                                      \
    X(OR64, 2, IR_WRITES, 0)                                                                       \
    X(XOR64, 2, IR_WRITES, 0)                                                                      \
    X(SHL64, 2, IR_WRITES, 0) /* the count is taken modulo 64 */                                   \
    X(SHR64, 2, IR_WRITES, 0)                                                                      \
    X(SAR64, 2, IR_WRITES, 0)                                                                      \
    X(BSWAP64, 1, IR_WRITES, 0)                                                                    \
    X(BRANCH64, 2, IR_JUMPS, 0)                                                                    \
    /* The rest work on the addresses of xdp.h. */                                                 \
    X(PEEK, 1, IR_WRITES | IR_NEEDS_PACKET, 2) /* `width` bytes of `area`, in host order */        \
    X(POKE, 2, IR_NEEDS_PACKET, 3)                                                                 \
    X(LOOKUP, 1, IR_WRITES | IR_NEEDS_PACKET, 2) /* in map `immediate`; the key lies in `area` */  \
    /* Helper `immediate`, with the register `target` as a fifth operand and `width` of stack. */  \
    X(HELPER, 4, IR_WRITES | IR_NEEDS_PACKET, 3)                                                   \
    X(RESIZE, 1, IR_WRITES | IR_NEEDS_PACKET | IR_NEW_PACKET, 1) /* helper `immediate`, by a */

#define IR_ENUMERATOR(name, operands, traits, reasons) IR_##name,
enum ir_op {
    IR_OPERATIONS(IR_ENUMERATOR) IR_OP_COUNT
};

struct ir_op_info {
    const char *name;
    uint8_t operands, traits, reasons;
};

extern const struct ir_op_info ir_ops[IR_OP_COUNT];

/* The order of the counters of instructions that have several. */
enum {
    IR_COPY_SOURCE_BOUNDS = 0,
    IR_COPY_TARGET_BOUNDS,

    IR_SEND_NO_PACKET = 0,
    IR_SEND_TOO_MANY_COPIES,
    IR_SEND_NO_BUFFER,

    IR_CREATE_REPLACED = 0,
    IR_CREATE_TOO_LONG,
    IR_CREATE_NO_BUFFER,

    IR_SPLICE_DATA_BOUNDS = 0,
    IR_SPLICE_PACKET_BOUNDS,
    IR_SPLICE_TOO_LONG,
    IR_SPLICE_NO_BUFFER,
    IR_SPLICE_TOO_MANY_COPIES,

    IR_SLOT_BOUNDS = 0,
    IR_SLOT_REPLACED,

    IR_ATOMIC_BOUNDS = 0,
    IR_ATOMIC_MISALIGNED,

    IR_POINTER_BOUNDS = 0,
    IR_POINTER_NULL,
    IR_POINTER_READ_ONLY,
};

enum ir_condition {
    IR_EQ,
    IR_NE,
    IR_LT,
    IR_LE,
    IR_GT,
    IR_GE,
    IR_LT_SIGNED,
    IR_LE_SIGNED,
    IR_GT_SIGNED,
    IR_GE_SIGNED,
    IR_CONDITION_COUNT,
};

/* The packet is big-endian, the others are in host order. */
enum ir_memory {
    IR_NO_MEMORY,
    IR_PACKET,
    IR_INFO,
    IR_DATA,
    IR_SHARED,
    IR_RODATA,      /* the program's own constant bytes */
    IR_CONNECTIONS, /* an ir_connection for each port; read-only */
    IR_MEMORY_COUNT,
};

struct ir_connection {
    uint32_t link; /* UINT32_MAX if there is none */
    uint32_t pulls, is_output;
};

extern const char *const ir_memory_names[IR_MEMORY_COUNT];

/* Has no padding, so that equal programs are equal bytes. */
struct ir_insn {
    uint16_t op;
    union {
        uint16_t condition;
        uint16_t area; /* enum ir_area */
    };
    uint8_t memory, source;
    uint16_t width;
    ir_register dst, a, b, c, d;
    uint32_t immediate;
    uint32_t target;
    uint32_t reason;
    uint32_t line;
};

static inline bool ir_uses_bookmark(const struct ir_insn *insn) {
    return insn->op >= IR_NOTE && insn->op <= IR_UNMARK;
}

/* The cases of one switch are sorted by key, with no key twice. */
struct ir_case {
    uint32_t key, target;
};

/* A named counter of dropped packets. */
struct ir_reason {
    char name[NV_NAME_SIZE];
    uint32_t line;
    bool is_fault;
};

/* Counters that the program adds to, and the statistics show. */
struct ir_counter {
    char name[NV_NAME_SIZE];
    uint32_t first;
    uint32_t length; /* 0 for one that is not an array */
};

enum ir_port_kind {
    IR_PUSH_INPUT,
    IR_PUSH_OUTPUT,
    IR_PULL_INPUT,
    IR_PULL_OUTPUT,
    IR_PORT_KIND_COUNT,
};

static inline bool ir_is_input(enum ir_port_kind kind) {
    return kind == IR_PUSH_INPUT || kind == IR_PULL_INPUT;
}

static inline bool ir_is_pull(enum ir_port_kind kind) {
    return kind == IR_PULL_INPUT || kind == IR_PULL_OUTPUT;
}

/* How a coprocessor operation can be prepared for a whole burst; see netvm_coprocessor.h. */
enum ir_batching {
    IR_UNBATCHED,
    IR_BULK,
    IR_ADVISE,
};

/* One place where the program invokes a coprocessor. */
struct ir_site {
    uint32_t coprocessor, operation;
    uint32_t reads, writes, effects;
    uint32_t batching;
    uint32_t stage; /* from 1, or 0 if no stage prepares it */
};

/* What compiled code has built in of an eBPF map. */
struct ir_map {
    uint32_t key_size, value_size;
    uint32_t array_length; /* 0 if its slots are known only while running */
    uint32_t is_read_only;
};

struct ir_port {
    char name[NV_NAME_SIZE];
    uint32_t kind;
    uint32_t lane; /* outputs that lead to one place share a lane, which keeps their order */
};

enum {
    IR_DROP_LANE
};

enum ir_handler_kind {
    IR_ON_INIT,
    IR_ON_PUSH,
    IR_ON_PULL,
    IR_ON_TIMER,
    IR_HANDLER_COUNT,
    /* The stages that ir_batch() adds are laid out like handlers. */
    IR_FIRST_STAGE = IR_HANDLER_COUNT,
    IR_ROUTINE_COUNT = IR_FIRST_STAGE + IR_MAX_STAGES,
};

extern const char *const ir_handler_names[IR_ROUTINE_COUNT];

/* The instructions from `first` up to `end`. */
struct ir_handler {
    uint32_t first, end;
};

/* The sizes and settings that compiled code has built in. A pipeline may set them first. */
struct ir_shape {
    uint32_t variable_count;
    uint32_t is_wide;
    uint32_t lane_count; /* with the drop lane */
    uint32_t data_size, shared_size;
    uint32_t budget;
    uint32_t packets_may_be_cut; /* whether a wire length can differ from the length */
    uint32_t clock_is_steady;    /* it stands still during a burst */
    /* Coprocessors' registers outlast a handler. As many spare variables follow them. */
    uint32_t first_persistent, persistent_count;
    uint32_t timer_count, timer_periods[IR_MAX_TIMERS]; /* microseconds; 0 is stopped */
    uint32_t stage_count;
    uint32_t prefetches; /* the first stage does, and so is always worth running */
    uint32_t has_bookmarks;
    uint32_t slot_count, counter_count;
    struct ir_handler handlers[IR_ROUTINE_COUNT];
};

struct ir_program {
    struct ir_shape shape;
    NV_VECTOR(struct ir_insn) code;
    NV_VECTOR(uint64_t) constants;
    NV_VECTOR(struct ir_case) cases;
    NV_VECTOR(struct ir_site) sites;
    NV_VECTOR(struct ir_map) maps;
    NV_VECTOR(struct ir_port) ports;
    NV_VECTOR(struct ir_reason) reasons;
    NV_VECTOR(struct ir_counter) counters;
    nv_buffer rodata;
    nv_buffer source_name; /* then those of the files it imports, each after a zero byte */
};

void ir_program_free(struct ir_program *program);

/* A `line` has the number of its file in the top bits, with 0 for the main one. */
enum {
    IR_FILE_SHIFT = 25
};

static inline uint32_t ir_line_of(uint32_t line) {
    return line & ((1U << IR_FILE_SHIFT) - 1);
}

/* `names` is laid out like a program's `source_name`. */
const char *ir_file_among(const nv_buffer *names, uint32_t line);

static inline const char *ir_file_of(const struct ir_program *program, uint32_t line) {
    return ir_file_among(&program->source_name, line);
}

/* As the statistics have it: NAME, or for a fault NAME:LINE or NAME:FILE:LINE. */
void ir_name_reason(const struct ir_program *program, const struct ir_reason *reason,
                    char name[2 * NV_NAME_SIZE]);

/* Whether some part could not grow while the program was built. */
bool ir_out_of_memory(const struct ir_program *program);

ir_register ir_constant(struct ir_program *program, uint32_t value);
ir_register ir_wide_constant(struct ir_program *program, uint64_t value);

static inline bool ir_is_constant(const struct ir_program *program, ir_register reg) {
    return reg == IR_ZERO || reg >= program->shape.variable_count;
}

static inline uint64_t ir_wide_value(const struct ir_program *program, ir_register reg) {
    return reg == IR_ZERO ? 0 : program->constants.items[reg - program->shape.variable_count];
}

static inline uint32_t ir_constant_value(const struct ir_program *program, ir_register reg) {
    return (uint32_t)ir_wide_value(program, reg);
}

static inline uint32_t ir_routine_count(const struct ir_program *program) {
    return IR_FIRST_STAGE + program->shape.stage_count;
}

/* Loops over the numbers of the registers in a site's `reads` or `writes`. */
#define ir_each_register(number, mask)                                                             \
    for (uint32_t number##_left = (mask), (number);                                                \
         number##_left && ((number) = (uint32_t)__builtin_ctz(number##_left), true);               \
         number##_left &= number##_left - 1)

/* The size of any memory but the packet. */
uint32_t ir_memory_size(const struct ir_program *program, enum ir_memory memory);

/* How many instructions may come right after the one at `pc`, and which. */
uint32_t ir_successor_count(const struct ir_program *program, uint32_t pc);
uint32_t ir_successor(const struct ir_program *program, uint32_t pc, uint32_t index);

/* Mends jumps and handlers' bounds once each instruction, and their end, is at `moved[pc]`. */
void ir_relocate(struct ir_program *program, const uint32_t *moved);

/* Checks all that the engines rely on, so that a front end's mistake cannot reach them. */
bool ir_verify(const struct ir_program *program, struct nv_error *error);

/* Removes unused work from a verified program. Short of memory, it removes less. */
void ir_prune(struct ir_program *program);

/* Adds the stages that prepare the push handler's coprocessor calls; see batch.c. */
bool ir_batch(struct ir_program *program, struct nv_error *error);

/* Warns of each access at a constant address that lies outside its memory. */
void ir_warn_of_certain_faults(const struct ir_program *program);

void ir_print(const struct ir_program *program, nv_buffer *text);
