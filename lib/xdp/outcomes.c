/* The ways for a run to end, and the names that they are counted under. */
#include "xdp/lowering.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    /* A value for each CPU has 32 KiB at most. Past the first number, faults lose their line. */
    MOST_COUNTS_BY_LINE = 2048,
    MOST_COUNTS = 4096,
};

static uint32_t position_of(struct xdp_lowering *lowering, const char *name) {
    __auto_type counts = &lowering->result->counts;
    const json_t *known = json_object_get(lowering->count_positions, name);
    if (known)
        return (uint32_t)json_integer_value(known);
    if (counts->count == MOST_COUNTS - 1 && strcmp(name, "other") != 0)
        return position_of(lowering, "other");
    if (counts->count == MOST_COUNTS)
        return MOST_COUNTS - 1;
    struct nv_xdp_name entry;
    snprintf(entry.text, sizeof entry.text, "%s", name);
    lowering->steps->object->failed |=
        json_object_set_new_nocheck(lowering->count_positions, name, json_integer(counts->count)) ||
        !nv_push(counts, entry);
    return (counts->count - 1) & XDP_UNCOUNTED;
}

xdp_place xdp_handover(const struct xdp_lowering *lowering) {
    return xdp_outcome(lowering->filter && lowering->filter->sockets ? XDP_REDIRECT : XDP_PASS,
                       XDP_UNCOUNTED);
}

xdp_place xdp_trouble(struct xdp_lowering *lowering, const char *name) {
    return lowering->filter ? xdp_handover(lowering)
                            : xdp_outcome(XDP_ABORTED, position_of(lowering, name));
}

xdp_place xdp_drop(struct xdp_lowering *lowering, uint32_t which) {
    const struct ir_reason *reason =
        &lowering->program->reasons.items[lowering->insn->reason + which];
    if (!reason->is_fault)
        return xdp_outcome(XDP_DROP, position_of(lowering, reason->name));
    char name[2 * NV_NAME_SIZE];
    ir_name_reason(lowering->program, reason, name);
    return xdp_trouble(lowering,
                       lowering->result->counts.count < MOST_COUNTS_BY_LINE ? name : reason->name);
}

static xdp_place name_output(struct xdp_lowering *lowering, const struct nv_terminal *output) {
    char name[2 * NV_NAME_SIZE];
    snprintf(name, sizeof name, "%s:%s", lowering->filter ? "unlinked" : "sent", output->name);
    if (lowering->filter)
        return output->target ? xdp_handover(lowering)
                              : xdp_outcome(XDP_DROP, position_of(lowering, name));
    return xdp_outcome(strcmp(output->name, "pass") == 0 ? XDP_PASS
                       : strcmp(output->name, "tx") == 0 ? XDP_TX
                                                         : XDP_REDIRECT,
                       position_of(lowering, name));
}

void xdp_name_outputs(struct xdp_lowering *lowering) {
    const struct nv_xdp_filter *filter = lowering->filter;
    struct xdp_frame *frame = lowering->frame;
    struct xdp_object *object = lowering->steps->object;
    for (uint32_t i = 0; i < lowering->program->ports.count; i++) {
        if (lowering->program->ports.items[i].kind != IR_PUSH_OUTPUT)
            continue;
        lowering->outputs[i] = name_output(lowering, &lowering->node->terminals.items[i]);
        frame->has_redirects |= xdp_action_of(lowering->outputs[i]) == XDP_REDIRECT;
    }
    if (filter)
        frame->has_redirects = frame->redirects_by_queue = filter->sockets;
    frame->packets = xdp_add_map(object, NV_XDP_PACKETS,
                                 (struct xdp_map){.kind = BPF_MAP_TYPE_PERCPU_ARRAY,
                                                  .capacity = 1,
                                                  .key_type = object->word_type});
    frame->redirects =
        xdp_add_map(object, filter ? NV_XDP_SOCKETS : "outputs",
                    (struct xdp_map){
                        .kind = filter ? BPF_MAP_TYPE_XSKMAP : BPF_MAP_TYPE_DEVMAP,
                        .capacity = filter ? filter->sockets : lowering->result->counts.count,
                        .key_type = object->word_type,
                        .value_type = object->word_type,
                    });
}

void xdp_add_packet_counts(struct xdp_lowering *lowering) {
    struct xdp_object *object = lowering->steps->object;
    __auto_type counts = &lowering->result->counts;
    if (!counts->count)
        position_of(lowering, "discarded");
    int type = xdp_struct_type(object, NV_XDP_PACKETS, counts->count * sizeof(uint64_t));
    for (uint32_t i = 0; i < counts->count; i++)
        xdp_add_member(object, counts->items[i].text, object->count_type, i * sizeof(uint64_t));
    lowering->frame->count_total = counts->count;
    if (!object->maps.failed)
        object->maps.items[lowering->frame->packets].value_type = type;
}

void xdp_refuse(struct xdp_lowering *lowering, const char *format, ...) {
    struct xdp_refusal refusal = {lowering->insn->line, ""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(refusal.deed, sizeof refusal.deed, format, arguments);
    va_end(arguments);
    lowering->steps->object->failed |= !nv_push(&lowering->refusals, refusal);
    xdp_add(lowering->steps, (struct xdp_step){XDP_STEP_JUMP, .to = xdp_handover(lowering),
                                               .refusal = lowering->refusals.count});
}

bool xdp_filter_refuses(struct xdp_lowering *lowering, const char *deed) {
    if (lowering->filter)
        xdp_refuse(lowering, "%s", deed);
    return lowering->filter;
}
