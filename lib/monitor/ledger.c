#include "monitor/ledger.h"

#include <math.h>

/* How fast the cost of a kind of burst is forgotten, as the traffic may have changed. */
#define MEMORY_SECONDS 0.25
/* A few packets may have been cheap by luck, so a cost is raised as if so many more were hidden. */
#define DOUBTED_PACKETS 8.0
#define FEWEST_BURSTS 3
/* A long past counts for no more than this. */
#define MOST_BURSTS 48.0
/*
 * The packets of a burst this large even out each other's costs. Fewer can all wait for memory
 * together, which makes the next one look nearly free.
 */
#define LARGE_BURST 16
/* As shares of a kind's mean cost. Beyond these, the cause is the traffic and not the machine. */
#define LEAST_SLOPE 0.6
#define LEAST_TERCILE 0.85
/* Of the packets in large bursts, those that must bear out a kind's cost. */
#define LEAST_SUPPORT 0.15
#define FAR_MORE 1.5

/* Cycles since the last update. */
struct window {
    double idle, idle_overrun;
    double busy, busy_overrun;
    double needed; /* of `busy` */
};

static double news(uint64_t *seen, const uint64_t *counter) {
    uint64_t before = *seen;
    *seen = nv_peek(counter);
    return (double)(*seen - before);
}

/*
 * The cost of a packet, were bursts of this kind to grow to `full`. The line from the commonest
 * kind to this one gives a cost per burst and a cost per packet.
 */
static double cost_when_full(const struct nv_recent_bursts *kind,
                             const struct nv_recent_bursts *commonest, double full) {
    double size = kind->packets / kind->bursts;
    double cycles = kind->cycles / kind->bursts;
    double common_size = commonest->packets / commonest->bursts;
    if (size < fmax(2 * common_size, LARGE_BURST))
        return cycles / size;
    double slope = (cycles - commonest->cycles / commonest->bursts) / (size - common_size);
    double per_packet = fmin(fmax(slope, LEAST_SLOPE * cycles / size), cycles / size);
    return (cycles + per_packet * fmax(full - size, 0)) / fmax(full, size);
}

static double mean_size(const struct nv_recent_bursts *kind) {
    return kind->packets / kind->bursts;
}

static double mean_cost(const struct nv_recent_bursts *kind) {
    return kind->cycles / kind->packets;
}

/*
 * Whether a kind is cheap for its size and not for its packets, as when a few bursts hold a run of
 * bare acknowledgements. Then most packets in large bursts cost far more.
 */
static bool is_typical(const struct nv_input_account *input, const struct nv_recent_bursts *kind) {
    double all = 0;
    double alike = 0;
    for (const struct nv_recent_bursts *other = input->recent;
         other < input->recent + NV_BURST_KINDS; other++) {
        if (!other->packets || mean_size(other) < fmax(mean_size(kind) / M_SQRT2, LARGE_BURST))
            continue;
        all += other->packets;
        alike += mean_cost(other) <= FAR_MORE * mean_cost(kind) ? other->packets : 0;
    }
    return alike >= LEAST_SUPPORT * all;
}

/*
 * A small burst says little about capacity: it bears the whole cost per burst, and its lookups
 * wait for memory one by one. But every interrupt leaves a backlog, so there are large bursts even
 * at low rates. Small size and cold caches only ever add cost, so the cheapest kind is the nearest.
 */
static double cost_at_capacity(const struct nv_input_account *input, double full) {
    const struct nv_recent_bursts *commonest = input->recent;
    for (int kind = 0; kind < NV_BURST_KINDS; kind++)
        if (input->recent[kind].bursts > commonest->bursts)
            commonest = &input->recent[kind];
    double least = INFINITY;
    for (int kind = 0; kind < NV_BURST_KINDS; kind++) {
        const struct nv_recent_bursts *recent = &input->recent[kind];
        if (recent->bursts < FEWEST_BURSTS || !is_typical(input, recent))
            continue;
        double cost = cost_when_full(recent, commonest, full);
        /* Backlogs form just when the core is at its slowest, so their mean is too high. */
        double tercile = (double)nv_peek(&input->meter->kinds[kind].tercile) / NV_TERCILE_SCALE;
        if (mean_size(recent) >= LARGE_BURST)
            cost = fmin(cost, fmax(tercile, LEAST_TERCILE * mean_cost(recent)));
        least = fmin(least, cost * (1 + DOUBTED_PACKETS / recent->packets));
    }
    return least;
}

static void read_input(struct nv_ledger *ledger, struct nv_input_account *input, double fading,
                       struct window *window) {
    const struct nv_input_meter *meter = input->meter;
    uint64_t bursts_before = ledger->bursts;
    double packets[NV_BURST_KINDS];
    double cycles[NV_BURST_KINDS];
    for (int kind = 0; kind < NV_BURST_KINDS; kind++) {
        const struct nv_tally *tally = &meter->kinds[kind].tally;
        struct nv_tally *seen = &input->seen.kinds[kind].tally;
        double bursts = news(&seen->bursts, &tally->bursts);
        ledger->bursts += (uint64_t)bursts;
        packets[kind] = news(&seen->packets, &tally->packets);
        cycles[kind] = news(&seen->cycles, &tally->cycles);
        struct nv_recent_bursts *recent = &input->recent[kind];
        double kept = fading * MOST_BURSTS / fmax(recent->bursts, MOST_BURSTS);
        recent->bursts = kept * recent->bursts + bursts;
        recent->packets = kept * recent->packets + packets[kind];
        recent->cycles = kept * recent->cycles + cycles[kind];
    }
    double cost = cost_at_capacity(input, (double)nv_peek(&meter->most));
    for (int kind = 0; kind < NV_BURST_KINDS; kind++) {
        bool could_be_cheaper = kind != NV_BACKLOG && isfinite(cost);
        window->needed +=
            could_be_cheaper ? fmin(cycles[kind], packets[kind] * cost) : cycles[kind];
        window->busy += cycles[kind];
        ledger->packets += (uint64_t)packets[kind];
    }
    ledger->bursts += (uint64_t)news(&input->seen.overruns.bursts, &meter->overruns.bursts);
    ledger->packets += (uint64_t)news(&input->seen.overruns.packets, &meter->overruns.packets);
    window->busy_overrun += news(&input->seen.overruns.cycles, &meter->overruns.cycles);
    ledger->room += (ledger->bursts - bursts_before) * nv_peek(&meter->most);
}

static struct window read_meters(struct nv_ledger *ledger, double seconds) {
    const struct nv_stopwatch *watch = ledger->watch;
    struct window window = {
        .idle = news(&ledger->seen.idle, &watch->idle),
        .idle_overrun = news(&ledger->seen.idle_overrun, &watch->idle_overrun),
        .busy = news(&ledger->seen.chores.cycles, &watch->chores.cycles),
        .busy_overrun = news(&ledger->seen.chores.overrun, &watch->chores.overrun),
    };
    window.needed = window.busy;
    nv_each (input, &ledger->inputs)
        read_input(ledger, input, exp(-seconds / MEMORY_SECONDS), &window);
    return window;
}

/* Takes as much of the lost time as the span can hold, and returns the share of it that is left. */
static double take(double *lost, double span) {
    double taken = fmin(*lost, span);
    *lost -= taken;
    return span > 0 ? 1 - taken / span : 1;
}

/* A part may see as an overrun what its burst does not, and a burst's may lie outside all parts. */
static void update_parts(struct nv_ledger *ledger, double busy, double lost, double real_overrun) {
    double overrun = 0;
    nv_each (part, &ledger->parts) {
        part->claim = news(&part->seen.overrun, &part->meter->overrun);
        overrun += part->claim;
    }
    real_overrun = fmin(real_overrun, take(&lost, overrun));
    double claimed = 0;
    nv_each (part, &ledger->parts) {
        part->claim = news(&part->seen.cycles, &part->meter->cycles) + real_overrun * part->claim;
        claimed += part->claim;
    }
    /* They cannot have had more than the whole, but sampled times run ahead and behind a little. */
    double available = busy + ledger->unclaimed;
    ledger->unclaimed = fmin(fmax(available - claimed, 0), busy / 4);
    nv_each (part, &ledger->parts)
        part->cycles +=
            (uint64_t)(claimed > available ? part->claim * available / claimed : part->claim);
}

void nv_ledger_update(struct nv_ledger *ledger, struct nv_ledger_time time) {
    struct window window = read_meters(ledger, time.seconds);
    double all_idle = window.idle + window.idle_overrun;
    double all = all_idle + window.busy + window.busy_overrun;
    double lost = fmax(all - fmax(time.cpu_cycles - ledger->explained, 0), 0);
    /* The two clocks drift, and a surplus that grew for days would hide time that is lost. */
    ledger->explained = fmax(ledger->explained + all - lost, time.cpu_cycles - time.unmetered);

    /* Time off the CPU lies in the overruns, in brief yields, or in bursts that are long anyway. */
    double idle = window.idle_overrun * take(&lost, window.idle_overrun);
    double real_overrun = take(&lost, window.busy_overrun);
    if (ledger->yields)
        take(&lost, window.idle);
    double real = take(&lost, window.busy);
    idle = ledger->yields ? all_idle : idle + window.idle * take(&lost, window.idle);
    double busy = real * window.busy + real_overrun * window.busy_overrun;

    ledger->idle += (uint64_t)idle;
    ledger->busy += (uint64_t)busy;
    ledger->stolen += (uint64_t)all - (uint64_t)idle - (uint64_t)busy;
    /* What was lost in a kind that cost more than the cheapest has been left out already. */
    ledger->needed +=
        (uint64_t)(fmin(window.needed, real * window.busy) + real_overrun * window.busy_overrun);
    update_parts(ledger, busy, window.busy + window.busy_overrun - busy, real_overrun);
}

const struct nv_work_account *nv_ledger_part(const struct nv_ledger *ledger,
                                             const struct nv_work_meter *meter) {
    static const struct nv_work_account empty;
    nv_each (part, &ledger->parts)
        if (part->meter == meter)
            return part;
    return &empty;
}
