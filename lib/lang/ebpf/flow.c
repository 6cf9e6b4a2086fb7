#include "lang/ebpf/flow.h"

#include <stdlib.h>
#include <string.h>

/* Far above what real programs need; they keep a refusal quick. */
enum {
    MOST_STORED_BYTES = 1 << 28,
    MOST_WORK = 1 << 28, /* instructions followed, and origins merged */
};

static bool fail_at(const struct ebpf_flow *flow, uint32_t pc, const char *cause) {
    nv_error_set(flow->error, "%s", cause);
    return ebpf_fail_at(flow->object, pc, flow->error);
}

static bool flow_into(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc,
                      const struct ebpf_origins *origins) {
    struct ebpf_point *point = ebpf_point_at(frame, pc);
    size_t size = ebpf_origins_size(frame->depth);
    flow->work += size / sizeof(struct ebpf_origin);
    flow->stored_bytes += point->origins ? 0 : size;
    if (flow->work > MOST_WORK || flow->stored_bytes > MOST_STORED_BYTES)
        return fail_at(flow, pc, "the program is too complex to follow");
    if (!point->origins) {
        point->origins = malloc(size);
        if (!point->origins)
            return nv_fail_memory(flow->error);
        memcpy(point->origins, origins, size);
    } else if (!ebpf_merge_origins(point->origins, origins, frame->depth)) {
        return true;
    }
    point->is_pending = frame->has_pending = true;
    return true;
}

static struct ebpf_frame *add_frame(struct ebpf_flow *flow, enum ebpf_frame_kind kind,
                                    uint32_t entry, struct ebpf_frame *caller, uint32_t call) {
    const struct ebpf_note *note = &flow->object->notes[entry];
    flow->instructions += note->end - note->first;
    if (flow->instructions > EBPF_MAX_INSTRUCTIONS) {
        nv_error_set(
            flow->error,
            "with its calls expanded, the program is longer than the limit of %d instructions",
            EBPF_MAX_INSTRUCTIONS);
        ebpf_fail_at(flow->object, entry, flow->error);
        return NULL;
    }
    struct ebpf_frame *frame =
        calloc(1, sizeof *frame + (note->end - note->first) * sizeof *frame->points);
    if (!frame || !nv_push(&flow->frames, frame)) {
        free(frame);
        nv_error_set(flow->error, "out of memory");
        return NULL;
    }
    *frame = (struct ebpf_frame){
        kind,   entry, note->first,       note->end,        caller ? caller->depth + 1 : 0,
        caller, call,  .original = frame, .replaced = frame};
    flow->deepest = NV_MAX(flow->deepest, frame->depth);
    return frame;
}

static void start_program(struct ebpf_origins *origins, uint32_t depth) {
    ebpf_clear_level(origins, depth);
    ebpf_clear_arguments(origins, BPF_REG_0);
    origins->arguments[BPF_REG_1] =
        (struct ebpf_origin){EBPF_CONTEXT, .address = IR_CONTEXT_ADDRESS};
}

static bool start_iteration(struct ebpf_flow *flow, struct ebpf_frame *callback,
                            struct ebpf_origins *origins) {
    ebpf_clear_level(origins, callback->depth);
    ebpf_clear_arguments(origins, BPF_REG_0);
    origins->arguments[BPF_REG_2] = origins->levels[callback->depth - 1].loop_argument;
    return flow_into(flow, callback, callback->entry, origins);
}

struct ebpf_frame *ebpf_replacement(const struct ebpf_frame *frame,
                                    const struct ebpf_program *program) {
    struct ebpf_frame *other = frame->replaced;
    while (other && (other->kind != EBPF_IN_PROGRAM || other->entry != program->first))
        other = other->next;
    return other;
}

/* Any of the object's programs may be in the array. */
static bool follow_tail_call(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc,
                             const struct ebpf_origins *before) {
    if (frame->kind == EBPF_IN_CALLBACK)
        return fail_at(flow, pc, "a callback cannot make a tail call");
    struct ebpf_origins origins = *before;
    struct ebpf_frame *replaced = frame->replaced;
    start_program(&origins, replaced->depth);
    nv_each (program, &flow->object->programs) {
        struct ebpf_frame *target = ebpf_replacement(frame, program);
        if (!target && !program->is_xdp)
            continue;
        if (!target) {
            target =
                add_frame(flow, EBPF_IN_PROGRAM, program->first, replaced->caller, replaced->call);
            if (!target)
                return false;
            target->original = target->replaced = replaced;
            target->next = replaced->next;
            replaced->next = target;
        }
        if (!flow_into(flow, target, target->entry, &origins))
            return false;
    }
    return true;
}

static bool settle(struct ebpf_flow *flow, struct ebpf_frame *original);

/* Leaves the point without a callee if tail calls have led too deep, which is a fault when run. */
static bool find_callee(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc,
                        enum ebpf_frame_kind kind, uint32_t entry) {
    struct ebpf_point *point = ebpf_point_at(frame, pc);
    const struct ebpf_frame *outer = frame;
    for (; outer->kind != EBPF_IN_PROGRAM; outer = outer->caller)
        if (outer->entry == entry)
            return fail_at(flow, pc, "recursion is not supported");
    if (frame->depth + 1 == IR_MAX_FRAMES)
        return outer->depth > 0 ||
               fail_at(flow, pc, "the calls are nested deeper than the limit of 8 frames");
    if (!point->callee)
        point->callee = add_frame(flow, kind, entry, frame, pc);
    return point->callee;
}

static bool exits_at(const struct ebpf_object *object, uint32_t pc) {
    const struct bpf_insn *insn = &object->code.items[pc];
    if (ebpf_is_jump(insn) && BPF_OP(insn->code) == BPF_JA)
        pc = ebpf_target(insn, pc);
    return pc < object->code.count && object->code.items[pc].code == (BPF_JMP | BPF_EXIT);
}

static bool follow_call(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc,
                        struct ebpf_origins *origins) {
    if (!find_callee(flow, frame, pc, EBPF_IN_FUNCTION,
                     ebpf_target(&flow->object->code.items[pc], pc)))
        return false;
    struct ebpf_frame *callee = ebpf_point_at(frame, pc)->callee;
    if (!callee)
        return true;
    /* Otherwise each program would be copied for every chain of tail calls that leads to it. */
    if (frame->kind != EBPF_IN_CALLBACK && exits_at(flow->object, pc + 1))
        callee->replaced = frame->replaced;
    ebpf_clear_level(origins, callee->depth);
    return flow_into(flow, callee, callee->entry, origins) && settle(flow, callee);
}

static bool follow_loop(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc,
                        struct ebpf_origins *origins) {
    struct ebpf_origin function = origins->arguments[BPF_REG_2];
    uint32_t entry = ebpf_known_address(function, 0) - IR_FUNCTION_HANDLES;
    const struct ebpf_point *point = ebpf_point_at(frame, pc);
    if (function.kinds != EBPF_FUNCTION || entry >= flow->object->code.count ||
        (point->callee && point->callee->entry != entry))
        return fail_at(flow, pc, "the callback of bpf_loop must be one named function");
    if (!find_callee(flow, frame, pc, EBPF_IN_CALLBACK, entry))
        return false;
    if (!point->callee)
        return true;
    origins->levels[frame->depth].loop_argument = origins->arguments[BPF_REG_3];
    ebpf_clear_arguments(origins, BPF_REG_0);
    return flow_into(flow, frame, pc + 1, origins) &&
           start_iteration(flow, point->callee, origins) && settle(flow, point->callee);
}

static bool follow_exit(struct ebpf_flow *flow, struct ebpf_frame *frame,
                        struct ebpf_origins *origins) {
    ebpf_clear_arguments(origins, frame->kind == EBPF_IN_CALLBACK ? BPF_REG_0 : BPF_REG_1);
    return !frame->caller ||
           (flow_into(flow, frame->caller, frame->call + 1, origins) &&
            (frame->kind != EBPF_IN_CALLBACK || start_iteration(flow, frame, origins)));
}

/* From a point where ways meet, up to the next. */
static bool follow_run(struct ebpf_flow *flow, struct ebpf_frame *frame, uint32_t pc) {
    const struct ebpf_object *object = flow->object;
    struct ebpf_origins origins;
    memcpy(&origins, ebpf_point_at(frame, pc)->origins, ebpf_origins_size(frame->depth));
    do {
        const struct bpf_insn *insn = &object->code.items[pc];
        if (!ebpf_check(object, pc, flow->is_target, flow->error))
            return ebpf_fail_at(object, pc, flow->error);
        uint32_t helper = ebpf_called_helper(insn);
        flow->helper_traits |= helper ? ebpf_helper(helper)->traits : 0;
        flow->work++;
        if (insn->code == (BPF_JMP | BPF_EXIT))
            return follow_exit(flow, frame, &origins);
        if (ebpf_is_local_call(insn))
            return follow_call(flow, frame, pc, &origins);
        if (helper == BPF_FUNC_loop)
            return follow_loop(flow, frame, pc, &origins);
        if (helper == BPF_FUNC_tail_call && !follow_tail_call(flow, frame, pc, &origins))
            return false;
        if (ebpf_is_jump(insn)) {
            uint32_t target = ebpf_target(insn, pc);
            ebpf_point_at(frame, target)->is_loop_head |= target <= pc;
            if (!flow_into(flow, frame, target, &origins))
                return false;
            if (BPF_OP(insn->code) == BPF_JA)
                return true;
        }
        ebpf_advance(object, pc, frame->depth, &origins);
        pc += ebpf_length(insn);
    } while (!flow->is_target[pc] && pc != frame->entry);
    return flow_into(flow, frame, pc, &origins);
}

/* Goes over a frame and its replacements until nothing changes. */
static bool settle(struct ebpf_flow *flow, struct ebpf_frame *original) {
    for (struct ebpf_frame *frame = original; frame;) {
        if (!frame->has_pending) {
            frame = frame->next;
            continue;
        }
        frame->has_pending = false;
        flow->work += frame->end - frame->first;
        for (uint32_t pc = frame->first; pc < frame->end; pc++) {
            struct ebpf_point *point = ebpf_point_at(frame, pc);
            bool is_pending = point->is_pending;
            point->is_pending = false;
            if (is_pending && !follow_run(flow, frame, pc))
                return false;
        }
        frame = original;
    }
    return true;
}

bool ebpf_follow(struct ebpf_flow *flow, const struct ebpf_program *program) {
    const struct ebpf_object *object = flow->object;
    flow->is_target = calloc(object->code.count, sizeof *flow->is_target);
    if (!flow->is_target)
        return nv_fail_memory(flow->error);
    for (uint32_t pc = 0; pc < object->code.count; pc++) {
        const struct bpf_insn *insn = &object->code.items[pc];
        if ((ebpf_is_jump(insn) || ebpf_is_local_call(insn)) &&
            ebpf_target(insn, pc) < object->code.count)
            flow->is_target[ebpf_target(insn, pc)] = true;
    }
    struct ebpf_origins origins;
    start_program(&origins, 0);
    struct ebpf_frame *frame = add_frame(flow, EBPF_IN_PROGRAM, program->first, NULL, 0);
    return frame && flow_into(flow, frame, frame->entry, &origins) && settle(flow, frame);
}

void ebpf_flow_free(struct ebpf_flow *flow) {
    nv_each (frame, &flow->frames) {
        for (uint32_t pc = (*frame)->first; pc < (*frame)->end; pc++)
            free(ebpf_point_at(*frame, pc)->origins);
        free(*frame);
    }
    free(flow->frames.items);
    free(flow->is_target);
}
