/* Which lcores run, and on which CPUs. */
#include "base/log.h"
#include "base/memory.h"
#include "runtime/runtime.h"

#include <numa.h>

static bool create_worker(struct nv_pipeline *pipeline, uint32_t number) {
    struct nv_worker *worker = pipeline->workers[number] = nv_alloc_lines(1, sizeof *worker);
    if (!worker)
        return false;
    worker->pipeline = pipeline;
    worker->number = number;
    sem_init(&worker->gate, 0, 0);
    sem_init(&worker->alarm, 0, 0);
    worker->reentries =
        pipeline->graph->lock_step ? &pipeline->replay_reentries : &worker->own_reentries;
    return true;
}

bool nv_create_workers(struct nv_pipeline *pipeline, struct nv_error *error) {
    nv_each (node, &pipeline->graph->nodes) {
        bool has_work = !(*node)->is_port || (*node)->receives;
        nv_each (other, &pipeline->graph->nodes)
            has_work |= nv_node_reaches(*other, *node);
        for (uint32_t replica = 0; has_work && replica < (*node)->replicas; replica++) {
            uint32_t number = (*node)->lcores[replica];
            if (!pipeline->workers[number] && !create_worker(pipeline, number))
                return nv_fail_memory(error);
        }
    }
    const struct nv_vi_settings *vi = &pipeline->graph->vi;
    return !vi->is_wanted || pipeline->graph->replays || pipeline->workers[vi->lcore] ||
           create_worker(pipeline, vi->lcore) || nv_fail_memory(error);
}

bool nv_assign_cpus(struct nv_pipeline *pipeline, const int *cpus, uint32_t cpu_count,
                    struct nv_error *error) {
    if (!cpu_count)
        return nv_fail(error, "there is no CPU to run on");
    memcpy(pipeline->cpus, cpus, cpu_count * sizeof *cpus);
    pipeline->cpu_count = cpu_count;
    bool warned = false;
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++) {
        struct nv_worker *worker = pipeline->workers[number];
        if (!worker)
            continue;
        worker->cpu = cpus[number % cpu_count];
        int node = numa_available() < 0 ? 0 : numa_node_of_cpu(worker->cpu);
        worker->socket = NV_MAX(node, 0);
        for (uint32_t earlier = 0; earlier < number; earlier++) {
            struct nv_worker *other = pipeline->workers[earlier];
            if (!other || other->cpu != worker->cpu)
                continue;
            if (!warned)
                nv_warn("lcores %u and %u share CPU %d, as there are too few CPUs (%u); expect "
                        "less speed",
                        earlier, number, worker->cpu, cpu_count);
            warned = other->yields = worker->yields = true;
        }
    }
    return true;
}

bool nv_spare_cpus(const struct nv_pipeline *pipeline, cpu_set_t *spare) {
    *spare = pipeline->allowed_cpus;
    for (uint32_t number = 0; number < NV_MAX_LCORES; number++)
        if (pipeline->workers[number])
            CPU_CLR(pipeline->workers[number]->cpu, spare);
    return CPU_COUNT(spare) > 0;
}

void nv_pipeline_step_aside(const struct nv_pipeline *pipeline) {
    cpu_set_t spare;
    sched_setaffinity(0, sizeof spare,
                      nv_spare_cpus(pipeline, &spare) ? &spare : &pipeline->allowed_cpus);
}
