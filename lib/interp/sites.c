/* Coprocessor calls, and the guesses that ir/batch.c arranges for them. */
#include "base/log.h"
#include "interp/interp.h"

#include <assert.h>
#include <string.h>

static_assert(NV_BURST <= NETVM_MAX_BULK, "a burst is looked up in one call");

enum {
    PACKETS_PER_REVIEW = 4096,
    PACKETS_PER_WORTHWHILE_CALL = 16,
};

uint32_t netvm_packet_length(const struct netvm_packet *packet) {
    return ((const struct nv_packet *)packet)->length;
}

uint8_t *netvm_packet_bytes(struct netvm_packet *packet, uint32_t offset, uint32_t *size) {
    uint32_t length = netvm_packet_length(packet);
    struct nv_packet_range rest = {(struct nv_packet *)packet, offset,
                                   offset < length ? length - offset : 0};
    uint8_t *bytes = NULL;
    *size = nv_packet_next_piece(&rest, &bytes);
    return bytes;
}

void nv_forget_guesses(struct nv_machine *machine) {
    struct nv_staging *staging = &machine->staging;
    nv_void_bookmarks(&machine->bookmarks);
    while (staging->guessing_count) {
        struct nv_site *site = &machine->sites[staging->guessing[--staging->guessing_count]];
        memset(site->guess_of, 0, sizeof site->guess_of);
        site->guess_count = 0;
    }
}

void nv_review_stages(struct nv_machine *machine, uint32_t packets) {
    struct nv_staging *staging = &machine->staging;
    if (nv_likely(staging->packets < PACKETS_PER_REVIEW)) {
        staging->packets += packets;
        return;
    }
    uint64_t calls[IR_MAX_STAGES] = {0};
    nv_each (number, &staging->staged)
        calls[machine->program->sites.items[*number].stage - 1] +=
            machine->sites[*number].prepared + machine->sites[*number].unprepared;
    staging->stages = machine->program->shape.prefetches;
    for (uint32_t i = 0; i < IR_MAX_STAGES; i++) {
        if ((calls[i] - staging->calls[i]) * PACKETS_PER_WORTHWHILE_CALL >= staging->packets)
            staging->stages = i + 1;
        staging->calls[i] = calls[i];
    }
    staging->packets = packets;
}

void nv_prepare_guesses(struct nv_machine *machine, uint32_t stage) {
    nv_each (number, &machine->staging.staged) {
        const struct ir_site *plan = &machine->program->sites.items[*number];
        struct nv_site *site = &machine->sites[*number];
        if (plan->stage != stage || !site->guess_count)
            continue;
        machine->staging.guessing[machine->staging.guessing_count++] = *number;
        for (uint64_t n = 0; plan->batching == IR_ADVISE && n < site->guess_count; n++) {
            site->guesses[n].hint = 0;
            site->guesses[n].time = site->call.time;
        }
        site->guessed_version = *site->version;
        site->prepared += site->guess_count;
        (plan->batching == IR_BULK ? site->operation->bulk : site->operation->advise)(
            site->user, site->guesses, (uint32_t)site->guess_count);
    }
}

static struct netvm_call *guess_for_packet(const struct nv_machine *machine,
                                           const struct nv_site *site) {
    uint8_t position = site->guess_of[machine->index];
    return position ? &site->guesses[position - 1] : NULL;
}

bool nv_interp_invoke(struct nv_machine *machine, uint32_t pc) {
    const struct ir_insn *insn = &machine->program->code.items[pc];
    const struct ir_site *plan = &machine->program->sites.items[insn->immediate];
    struct nv_site *site = &machine->sites[insn->immediate];
    bool has_packet = machine->packet != machine->no_packet;
    if (!has_packet && (plan->effects & (NETVM_READS_PACKET | NETVM_WRITES_PACKET)))
        return nv_interp_drop(machine, insn->reason);
    if ((plan->effects & NETVM_WRITES_PACKET) && !nv_interp_own_packet(machine))
        return false;
    site->call.packet = has_packet ? (struct netvm_packet *)machine->packet : NULL;
    if (plan->effects & NETVM_READS_TIME)
        site->call.time = machine->host->now(machine);
    const struct netvm_call *advice =
        plan->batching == IR_ADVISE ? guess_for_packet(machine, site) : NULL;
    site->call.hint = advice ? advice->hint : 0;
    site->unprepared += plan->batching && !advice;
    return site->operation->invoke(site->user, &site->call) ||
           nv_interp_drop(machine, insn->reason);
}

static void copy_registers(uint32_t *to, const uint64_t *from, uint32_t mask) {
    ir_each_register (number, mask)
        to[number] = (uint32_t)from[number];
}

static bool guess_holds(const struct ir_site *plan, const struct nv_site *site,
                        const struct netvm_call *guess, const uint64_t *registers) {
    const uint32_t *asked = site->asked[guess - site->guesses];
    ir_each_register (number, plan->reads)
        if (registers[number] != (plan->writes >> number & 1 ? asked : guess->registers)[number])
            return false;
    return *site->version == site->guessed_version;
}

static bool use_site(struct nv_machine *machine, uint32_t pc) {
    const struct ir_insn *insn = &machine->program->code.items[pc];
    const struct ir_site *plan = &machine->program->sites.items[insn->immediate];
    struct nv_site *site = &machine->sites[insn->immediate];
    uint64_t *registers = machine->registers + insn->target;
    if (insn->op == IR_ASK) {
        struct netvm_call *expected = &site->guesses[site->guess_count];
        copy_registers(expected->registers, registers, plan->reads);
        copy_registers(site->asked[site->guess_count], registers, plan->reads & plan->writes);
        expected->packet = (struct netvm_packet *)machine->packet;
        site->guess_of[machine->index] = (uint8_t)++site->guess_count;
        return false;
    }
    const struct netvm_call *result =
        plan->batching == IR_BULK ? guess_for_packet(machine, site) : NULL;
    if (insn->op == IR_INVOKE && !(result && guess_holds(plan, site, result, registers))) {
        copy_registers(site->call.registers, registers, plan->reads);
        if (!nv_interp_invoke(machine, pc))
            return false;
        result = NULL;
    }
    /* With nothing better, a stage assumes that the call will give what it last gave. */
    ir_each_register (number, plan->writes)
        registers[number] = (result ? result : &site->call)->registers[number];
    return true;
}

static bool initialise(struct nv_machine *machine, const struct ir_insn *insn) {
    const struct ir_program *program = machine->program;
    const struct nv_attachment *attachment = &machine->attachments[insn->immediate];
    uint32_t offset = (uint32_t)machine->registers[insn->a];
    bool is_fatal = machine->registers[insn->b];
    struct netvm_message cause = {0};
    /* A coprocessor that needs no block accepts any, as older programs expect. */
    bool loaded = !attachment->descriptor->load ||
                  attachment->descriptor->load(attachment->user,
                                               (const uint8_t *)program->rodata.items + offset,
                                               program->rodata.count - offset, &cause);
    machine->registers[insn->dst] = loaded ? 0 : UINT32_MAX;
    if (loaded)
        return true;
    struct nv_error report;
    nv_error_set(&report, "%s:%u: %s refused its init block: %s", program->source_name.items,
                 insn->line, attachment->descriptor->name, cause.text);
    if (is_fatal)
        *machine->init_error = report;
    else
        nv_warn("%s", report.message);
    return !is_fatal;
}

bool nv_interp_coprocessor_step(struct nv_machine *machine, uint32_t pc) {
    const struct ir_insn *insn = &machine->program->code.items[pc];
    if (insn->op == IR_INIT_COPROCESSOR)
        return initialise(machine, insn);
    return insn->op != IR_STOP && use_site(machine, pc);
}
