#include "rig.h"

#include "base/checksum.h"
#include "graph/shards.h"
#include "host.h"
#include "maps/maps.h"
#include "traffic.h"

enum {
    BUDGET = 3000,
    MOST_TABLE_BYTES = 320 << 20,
    MOST_MEMORY = 16 << 20,
    MOST_COMPARED_MEMORY = 1 << 16,
    MOST_TICKS = 3, /* of a timer, between two bursts */
};

struct run {
    struct host host;
    struct rig *rig;
    bool is_compiled;
    struct nv_attachment attachments[NETIL_MAX_COPROCESSORS];
    struct nv_maps *maps;
    uint64_t sent;
    nv_buffer last_sent;
    nv_buffer *outcome;
};

struct rig rig_for(struct nv_node *node) {
    node->program.shape.budget = NV_MIN(node->program.shape.budget, BUDGET);
    return (struct rig){.node = node, .init_budget = 10 * BUDGET};
}

void rig_compile(struct rig *rig) {
    nv_buffer object = {0};
    struct nv_image image = {0};
    struct nv_error error;
    require(compile_natively(&rig->node->program, &object, &error) &&
                nv_image_link(&object, &image, &error) &&
                nv_native_code_load(&image, NULL, &rig->code, &error),
            "%s", error.message);
    nv_buffer_free(&image.bytes);
    nv_buffer_free(&object);
}

static bool is_small(const struct nv_node *node) {
    size_t tables = node->maps ? node->maps->bytes : 0;
    nv_each (use, &node->module.coprocessors)
        tables += use->shape->dpdk_bytes;
    return tables <= MOST_TABLE_BYTES && node->program.shape.data_size <= MOST_MEMORY &&
           node->program.shape.shared_size <= MOST_MEMORY;
}

static void create_maps(struct run *run) {
    const struct nv_node *node = run->rig->node;
    struct nv_error error;
    run->maps = nv_maps_create(node->ebpf, node->maps->entry, 1, &error);
    require(run->maps && nv_maps_configure(run->maps, NULL, &error), "%s", error.message);
    nv_maps_publish(run->maps, 0);
    run->host.machine.maps = nv_maps_views(run->maps, 0);
    run->host.machine.map_count = run->maps->count;
}

static bool attach(struct run *run) {
    struct rig *rig = run->rig;
    if (rig->node->maps)
        create_maps(run);
    for (uint32_t i = 0; i < rig->node->module.coprocessors.count; i++) {
        const struct nv_coprocessor *coprocessor = rig->node->coprocessors[i];
        const struct netvm_coprocessor *descriptor = coprocessor->descriptor;
        struct netvm_message cause;
        need_dpdk();
        struct netvm_state *state = rig->lasting[i]
                                        ? rig->lasting[i]
                                        : descriptor->create(coprocessor->settings, 0, &cause);
        if (rig->reuses_states && !coprocessor->changes)
            rig->lasting[i] = state;
        void *user = state && descriptor->attach ? descriptor->attach(state, &cause) : state;
        run->attachments[i] = (struct nv_attachment){descriptor, &coprocessor->shape, state, user};
        if (!user)
            return false;
    }
    nv_machine_attach(&run->host.machine, run->attachments);
    return true;
}

static void detach(struct run *run) {
    nv_maps_destroy(run->maps);
    for (uint32_t i = 0; i < NETIL_MAX_COPROCESSORS && run->attachments[i].state; i++) {
        const struct nv_attachment *attachment = &run->attachments[i];
        const struct netvm_coprocessor *descriptor = attachment->descriptor;
        if (attachment->user && descriptor->attach && descriptor->detach)
            descriptor->detach(attachment->user);
        if (!run->rig->lasting[i])
            descriptor->destroy(attachment->state);
    }
}

/* nv_interp_init(), with another budget. */
static bool initialise(struct run *run) {
    struct nv_machine *machine = &run->host.machine;
    struct nv_error error = {0};
    machine->budget = run->rig->init_budget;
    machine->init_error = &error;
    nv_interp_resume(machine, machine->program->shape.handlers[IR_ON_INIT].first);
    machine->init_error = NULL;
    bool faulted = *error.message;
    for (uint32_t i = 0; i < machine->program->reasons.count; i++)
        faulted |= machine->empty_faults[i] != 0;
    return !faulted;
}

static void note_sent(struct run *run, uint32_t lane, const struct nv_packet *packet) {
    uint32_t total = 0;
    for (const struct nv_packet *segment = packet; segment; segment = segment->next)
        total += segment->segment_length;
    require(total == packet->length, "a packet of %u bytes holds %u", packet->length, total);
    run->sent++;
    run->last_sent.count = NV_MIN(packet->length, LONGEST_FRAME);
    nv_packet_read(packet, 0, run->last_sent.items, run->last_sent.count);
    if (run->outcome)
        nv_buffer_printf(run->outcome, "lane %u: %u bytes, crc %08x, info %08x\n", lane,
                         packet->length, nv_packet_crc32(packet, 0, packet->length),
                         nv_crc32(0, packet->info, run->host.machine.info_size));
}

static void empty_lanes(struct run *run) {
    struct nv_machine *machine = &run->host.machine;
    for (uint32_t number = 0; number < machine->program->shape.lane_count; number++) {
        struct nv_lane *lane = &machine->lanes[number];
        require(lane->count <= NV_LANE_CAPACITY, "a lane overflowed");
        for (uint64_t i = 0; i < lane->count; i++) {
            if (number != IR_DROP_LANE)
                note_sent(run, number, lane->packets[i]);
            machine->host->release(machine, lane->packets[i]);
        }
        lane->count = 0;
    }
}

/* The reference does not look ahead, so that batching is compared too. */
static void push(struct run *run, struct nv_packet **packets, uint32_t count, uint32_t port) {
    struct nv_machine *machine = &run->host.machine;
    while (count && !machine->exited) {
        uint32_t part = NV_MIN(count, machine->burst_limit);
        if (run->is_compiled || (!run->outcome && !run->rig->observe)) {
            nv_machine_push(machine, packets, part, port);
        } else if (run->outcome) {
            nv_interp_burst(machine, IR_ON_PUSH, packets, part, port);
        } else {
            part = 1;
            nv_interp_observed(machine, *packets, port, run->rig->observe, run->rig);
        }
        part -= machine->unhandled;
        machine->unhandled = 0;
        empty_lanes(run);
        packets += part;
        count -= part;
    }
    run->host.received -= count;
    while (count--)
        machine->host->release(machine, packets[count]);
}

static void pass_time(struct run *run, uint64_t nanoseconds) {
    struct host *host = &run->host;
    struct nv_machine *machine = &host->machine;
    const struct ir_program *program = machine->program;
    host->time += nanoseconds;
    for (uint32_t timer = 0; timer < program->shape.timer_count; timer++) {
        for (int tick = 0; tick < MOST_TICKS && host->timers[timer].period &&
                           host->timers[timer].due <= host->time && !machine->exited;
             tick++) {
            host->timers[timer].due += host->timers[timer].period;
            nv_machine_tick(machine, timer);
            empty_lanes(run);
        }
        host->timers[timer].due = NV_MAX(host->timers[timer].due, host->time);
    }
    for (uint32_t port = 0; port < program->ports.count && !machine->exited; port++) {
        if (program->ports.items[port].kind != IR_PULL_OUTPUT)
            continue;
        struct nv_packet *packet = nv_machine_pull(machine, port);
        empty_lanes(run);
        if (packet) {
            note_sent(run, port, packet);
            machine->host->release(machine, packet);
        }
    }
}

static void play(struct run *run, struct span script) {
    const struct nv_node *node = run->rig->node;
    uint32_t inputs[IR_MAX_PORTS];
    uint32_t input_count = 0;
    for (uint32_t port = 0; port < node->program.ports.count; port++)
        if (node->program.ports.items[port].kind == IR_PUSH_INPUT &&
            !nv_terminal_is_hidden(node, &node->terminals.items[port]))
            inputs[input_count++] = port;
    struct nv_packet *burst[NV_BURST];
    uint32_t count = 0;
    uint32_t port = 0;
    struct step step;
    while (next_step(&script, (struct span){run->last_sent.items, run->last_sent.count}, &step)) {
        if (!count)
            pass_time(run, 1000 * ((1ULL << step.pause) - 1));
        if (!input_count)
            continue;
        port = count ? port : inputs[step.input % input_count];
        burst[count++] = host_receive(&run->host, step.frame, step.length, step.segment);
        if (count == NV_BURST || !script.size || !(*script.bytes & STEP_SAME_BURST)) {
            push(run, burst, count, port);
            count = 0;
        }
    }
    push(run, burst, count, port);
}

static void settle(struct run *run) {
    const struct nv_machine *machine = &run->host.machine;
    const struct ir_program *program = machine->program;
    uint64_t dropped = machine->starved;
    for (uint32_t i = 0; i < program->reasons.count; i++) {
        dropped += machine->drops[i];
        if (!machine->drops[i] && !machine->empty_faults[i])
            continue;
        char name[2 * NV_NAME_SIZE];
        ir_name_reason(program, &program->reasons.items[i], name);
        require(!run->rig->must_not_fault || !program->reasons.items[i].is_fault ||
                    strncmp(name, "no_buffer", strlen("no_buffer")) == 0,
                "the program faulted with %s", name);
        if (run->outcome)
            nv_buffer_printf(run->outcome, "%s: %lu and %lu\n", name, machine->drops[i],
                             machine->empty_faults[i]);
    }
    require(run->host.received + machine->created == run->sent + dropped + machine->held,
            "%lu received and %lu created, but %lu sent, %lu dropped and %u held",
            run->host.received, machine->created, run->sent, dropped, machine->held);
    const struct ir_shape *shape = &program->shape;
    if (run->outcome)
        nv_buffer_printf(
            run->outcome, "data %08x, shared %08x, counters %08x, status %u\n",
            nv_crc32(0, machine->memories[IR_DATA], NV_MIN(shape->data_size, MOST_COMPARED_MEMORY)),
            nv_crc32(0, machine->memories[IR_SHARED],
                     NV_MIN(shape->shared_size, MOST_COMPARED_MEMORY)),
            nv_crc32(0, machine->counters, shape->counter_count * sizeof *machine->counters),
            machine->exit_status);
}

static void run_once(struct rig *rig, struct span script, bool is_compiled, nv_buffer *outcome) {
    char last_sent[LONGEST_FRAME];
    struct run run = {
        .rig = rig, .is_compiled = is_compiled, .last_sent.items = last_sent, .outcome = outcome};
    host_create(&run.host, &rig->node->program, is_compiled ? 0x5a : 0xa5);
    if (is_compiled)
        memcpy(run.host.machine.compiled, rig->code.routines, sizeof rig->code.routines);
    if (attach(&run) && initialise(&run)) {
        play(&run, script.size ? script : usual_traffic);
        settle(&run);
    } else {
        require(!rig->must_not_fault, "the program did not start");
    }
    detach(&run);
    host_destroy(&run.host);
}

void rig_run(struct rig *rig, struct span script, bool compares) {
    if (!is_small(rig->node))
        return;
    nv_buffer interpreted = {0};
    nv_buffer compiled = {0};
    run_once(rig, script, false, compares ? &interpreted : NULL);
    if (compares)
        run_once(rig, script, true, &compiled);
    require(interpreted.count == compiled.count &&
                (!compiled.count || strcmp(interpreted.items, compiled.items) == 0),
            "the engines differ\ninterpreted:\n%scompiled:\n%s", interpreted.items, compiled.items);
    nv_buffer_free(&interpreted);
    nv_buffer_free(&compiled);
}
