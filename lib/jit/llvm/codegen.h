/*
 * What the parts of the code generator share. Only the netvm-jit process runs it.
 *
 * The burst loop holds the common case. Whatever is rare goes to the interpreter: one instruction
 * through machine->step, or, when a check fails, the rest of the packet through machine->resume.
 */
#pragma once

#include "interp/machine.h"
#include "ir/guards.h"

#include <llvm-c/Core.h>

/* Regions of memory that never overlap. The first ones are those of enum ir_memory. */
enum nv_region {
    NV_REGION_HEADER = IR_MEMORY_COUNT, /* of packets, and the array of them */
    NV_REGION_MACHINE,
    NV_REGION_LANES,
    NV_REGION_COUNTERS,
    NV_REGION_SITES,
    NV_REGION_GUESSES,
    NV_REGION_MAPS, /* not their values, which are IR_NO_MEMORY */
    NV_REGION_COUNT,
};

struct nv_codegen {
    const struct ir_program *program;
    enum ir_handler_kind kind; /* being compiled */
    bool variables_in_memory;  /* in the machine, where the interpreter has them too */
    struct ir_needs needs;
    struct ir_liveness liveness;
    struct ir_guard_plan guards;
    bool *is_target; /* for each instruction, whether a jump lands on it */

    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef function;
    LLVMTypeRef i8, i32, i64, pointer;
    LLVMTypeRef word; /* of a variable */
    LLVMValueRef alias_tags[NV_REGION_COUNT];

    /* The same for the whole burst. */
    LLVMValueRef machine, registers, lanes, drops, counters, no_packet, sites;
    LLVMValueRef memories[IR_MEMORY_COUNT];

    /* Stack slots, which LLVM turns into registers. */
    LLVMValueRef *variables;
    LLVMValueRef lane_counts[IR_MAX_PORTS + 1]; /* NULL for a count that stays in its lane */
    LLVMValueRef packet, packet_data, segment_length, budget, resume_pc;
    LLVMValueRef seconds, microseconds, milliseconds; /* 0 until the burst has read them */

    LLVMValueRef index;        /* of the packet in the burst */
    LLVMBasicBlockRef *blocks; /* for each instruction that a jump lands on */
    LLVMBasicBlockRef next_packet, resume;
};

/* Adds a burst function for each handler and stage but init. False if out of memory. */
bool nv_generate(const struct ir_program *program, bool variables_in_memory, LLVMModuleRef module);

/* builder.c */
void nv_gen_init_types(struct nv_codegen *gen);
LLVMValueRef nv_gen_u32(const struct nv_codegen *gen, uint32_t value);
LLVMValueRef nv_gen_u64(const struct nv_codegen *gen, uint64_t value);
LLVMValueRef nv_gen_widen(struct nv_codegen *gen, LLVMValueRef value, LLVMTypeRef type);
LLVMBasicBlockRef nv_gen_block(struct nv_codegen *gen);
LLVMValueRef nv_gen_offset(struct nv_codegen *gen, LLVMValueRef base, LLVMValueRef bytes);
LLVMValueRef nv_gen_field(struct nv_codegen *gen, LLVMValueRef base, size_t offset);
LLVMValueRef nv_gen_load(struct nv_codegen *gen, int region, LLVMTypeRef type,
                         LLVMValueRef address);
void nv_gen_store(struct nv_codegen *gen, int region, LLVMValueRef value, LLVMValueRef address);
LLVMValueRef nv_gen_get(struct nv_codegen *gen, LLVMValueRef slot);
void nv_gen_set(struct nv_codegen *gen, LLVMValueRef slot, LLVMValueRef value);
/* A register's low 32 bits, and all of it. */
LLVMValueRef nv_gen_read(struct nv_codegen *gen, ir_register reg);
LLVMValueRef nv_gen_read_word(struct nv_codegen *gen, ir_register reg);
void nv_gen_write(struct nv_codegen *gen, ir_register reg, LLVMValueRef value);
/* Says that an access or a call touches only this region. */
LLVMValueRef nv_gen_confine(const struct nv_codegen *gen, int region, LLVMValueRef access);
/* Calls an intrinsic that is overloaded on the type of its first argument. */
LLVMValueRef nv_gen_intrinsic(struct nv_codegen *gen, const char *name, LLVMValueRef *arguments,
                              unsigned count);
enum {
    NV_MAX_WEIGHED = 64
};

/* Says which of a branch's successors, up to that many, are rarely taken. */
void nv_gen_weigh(struct nv_codegen *gen, LLVMValueRef branch, const bool *is_rare, uint32_t count);

/* Goes to `unlikely` if `condition` holds, and else on in a new block. */
void nv_gen_divert(struct nv_codegen *gen, LLVMValueRef condition, LLVMBasicBlockRef unlikely);

#define NV_MACHINE_FIELD(gen, name)                                                                \
    nv_gen_field(gen, (gen)->machine, offsetof(struct nv_machine, name))
#define NV_PACKET_FIELD(gen, name)                                                                 \
    nv_gen_field(gen, nv_gen_get(gen, (gen)->packet), offsetof(struct nv_packet, name))

/* fallback.c */
void nv_gen_resume_block(struct nv_codegen *gen);
/* If `condition` holds, the interpreter finishes the packet from `pc` on. */
void nv_gen_bail_if(struct nv_codegen *gen, LLVMValueRef condition, uint32_t pc);
void nv_gen_bail(struct nv_codegen *gen, uint32_t pc);
/* The same where the instruction is then sure to fault, and so needs only its address. */
void nv_gen_fault_if(struct nv_codegen *gen, LLVMValueRef condition, uint32_t pc);
void nv_gen_bail_without_packet(struct nv_codegen *gen, uint32_t pc);
/* Calls the nv_machine member at `field` as the interpreter's step; goes on only if it says so. */
void nv_gen_call_step(struct nv_codegen *gen, LLVMValueRef field, uint32_t pc);
/* Move the variables that outlast a handler to and from the machine. */
void nv_gen_save_carried(struct nv_codegen *gen);
void nv_gen_fetch_carried(struct nv_codegen *gen);
void nv_gen_step(struct nv_codegen *gen, uint32_t pc);

/* Whether the time is read once for the burst. A capture's packets each bring their own. */
static inline bool nv_gen_has_steady_clock(const struct nv_codegen *gen) {
    return gen->needs.reads_clock && !gen->program->shape.packets_may_be_cut;
}

void nv_gen_read_clock(struct nv_codegen *gen);

/* access.c */
void nv_gen_take_packet(struct nv_codegen *gen, LLVMValueRef packet);
void nv_gen_guard(struct nv_codegen *gen, struct ir_guard guard, uint32_t pc);
LLVMValueRef nv_gen_memory_load(struct nv_codegen *gen, uint32_t pc);
void nv_gen_memory_store(struct nv_codegen *gen, uint32_t pc);
LLVMValueRef nv_gen_atomic_add(struct nv_codegen *gen, uint32_t pc);
void nv_gen_short_sum(struct nv_codegen *gen, uint32_t pc);
void nv_gen_short_copy(struct nv_codegen *gen, uint32_t pc);
void nv_gen_short_splice(struct nv_codegen *gen, uint32_t pc);
LLVMValueRef nv_gen_length(struct nv_codegen *gen, bool on_the_wire);
void nv_gen_append(struct nv_codegen *gen, uint32_t lane);
void nv_gen_save_lane_counts(struct nv_codegen *gen);
void nv_gen_fetch_lane_counts(struct nv_codegen *gen);

/* wide.c */
void nv_gen_bail_if_chained(struct nv_codegen *gen, uint32_t pc);
/* Any instruction from IR_MOVE64 on, but a branch. */
void nv_gen_wide(struct nv_codegen *gen, uint32_t pc);

/* sites.c */
void nv_gen_site(struct nv_codegen *gen, uint32_t pc);

/* bookmarks.c */
void nv_gen_bookmark(struct nv_codegen *gen, uint32_t pc);

/* instructions.c */
/* A branch or switch, as if it stood at `pc`. */
void nv_gen_choose(struct nv_codegen *gen, const struct ir_insn *insn, uint32_t pc);
void nv_gen_instruction(struct nv_codegen *gen, uint32_t pc);
