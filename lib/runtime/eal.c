/* Starting DPDK with what the user's options leave unsaid. */
#include "ports/device_lookup.h"
#include "ports/heap.h"
#include "runtime/interrupts.h"
#include "runtime/runtime.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    /* For DPDK's own tables and the drivers' queues. */
    BASE_MEMORY = 48 << 20,
    /* For tables that grow in a reload. Pages that nothing touches cost nothing. */
    RELOAD_MEMORY = 512 << 20,
    HUGEPAGE_SIZE = 2 << 20,
};

/* DPDK starts once in a process, and may keep pointers into its arguments. */
static struct {
    bool started, failed, cpus_given, heap_is_private;
    nv_buffer arguments; /* each ends with a zero byte */
    NV_VECTOR(char *) argv;
} eal;

static bool user_gave(const struct nv_run_options *options, const char *const *prefixes) {
    for (int i = 0; i < options->eal_argument_count; i++)
        for (const char *const *prefix = prefixes; *prefix; prefix++)
            if (strncmp(options->eal_arguments[i], *prefix, strlen(*prefix)) == 0)
                return true;
    return false;
}

#define USER_GAVE(options, ...) user_gave(options, (const char *const[]){__VA_ARGS__, NULL})

#define ADD_ARGUMENT(...)                                                                          \
    (nv_buffer_printf(&eal.arguments, __VA_ARGS__), nv_buffer_append(&eal.arguments, "", 1))

/* Asks the kernel, since free pages may still be denied to this process or its cgroup. */
static bool can_have_hugepages(size_t size) {
    const size_t gigabyte = 1 << 30;
    size = NV_ROUND_UP(size, HUGEPAGE_SIZE);
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    bool usable = madvise(pages, HUGEPAGE_SIZE, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
    if (munmap(pages, size) != 0)
        munmap(pages, NV_ROUND_UP(size, gigabyte));
    return usable;
}

/* Returns whether it chose ordinary pages. */
static bool choose_memory(const struct nv_run_options *options, size_t memory) {
    size_t fixed_heap =
        memory + options->spare_memory + (options->may_reload ? memory + RELOAD_MEMORY : 0);
    bool huge_given = USER_GAVE(options, "--huge-", "--socket-mem", "--socket-limit",
                                "--legacy-mem", "--single-file-segments");
    bool no_huge = USER_GAVE(options, "--no-huge") || (!huge_given && !can_have_hugepages(memory));
    if (no_huge)
        ADD_ARGUMENT("--no-huge");
    if (no_huge && !USER_GAVE(options, "-m"))
        ADD_ARGUMENT("-m%zu", (fixed_heap >> 20) + 1);
    /* Leave no files behind, so that instances never collide. */
    bool needs_files = USER_GAVE(options, "--huge-", "--legacy-mem");
    if (!USER_GAVE(options, "--file-prefix", "--proc-type"))
        ADD_ARGUMENT(no_huge || needs_files ? "--no-shconf" : "--in-memory");
    return no_huge;
}

static void choose_devices(const struct nv_pipeline *pipeline) {
    if (USER_GAVE(&pipeline->options, "-a", "--allow", "-b", "--block", "--no-pci"))
        return;
    if (!pipeline->pools->serves_hardware)
        ADD_ARGUMENT("--no-pci");
    nv_each (node, &pipeline->graph->nodes)
        if (nv_node_is(*node, NV_PORT_DEVICE) && nv_device_is_pci((*node)->port.device.devargs))
            ADD_ARGUMENT("--allow=%s", (*node)->port.device.devargs);
}

static bool build_arguments(const struct nv_pipeline *pipeline, size_t memory, int first_cpu) {
    const struct nv_run_options *options = &pipeline->options;
    ADD_ARGUMENT("netvm");
    ADD_ARGUMENT("--log-level=*:warning");
    ADD_ARGUMENT("--log-level=lib.eal:error");
    if (!USER_GAVE(options, "--telemetry"))
        ADD_ARGUMENT("--no-telemetry");
    eal.cpus_given = USER_GAVE(options, "-l", "-c", "--lcores");
    if (!eal.cpus_given)
        ADD_ARGUMENT("--lcores=0@%d", first_cpu);
    bool no_huge = choose_memory(options, memory + BASE_MEMORY);
    choose_devices(pipeline);
    for (int i = 0; i < options->eal_argument_count; i++)
        if (!no_huge || strcmp(options->eal_arguments[i], "--in-memory") != 0)
            ADD_ARGUMENT("%s", options->eal_arguments[i]);
    for (uint32_t at = 0; !eal.arguments.failed && at < eal.arguments.count;
         at += (uint32_t)strlen(eal.arguments.items + at) + 1)
        nv_push(&eal.argv, eal.arguments.items + at);
    return nv_push(&eal.argv, NULL) && !eal.arguments.failed;
}

static bool initialise(const struct nv_pipeline *pipeline, size_t memory, int first_cpu,
                       struct nv_error *error) {
    if (eal.failed)
        return nv_fail(error, "DPDK failed to start earlier, and cannot try again in this process");
    if (!build_arguments(pipeline, memory, first_cpu))
        return nv_fail_memory(error);
    rte_openlog_stream(stderr);
    int count = (int)eal.argv.count - 1;
    /* The EAL reorders its arguments. */
    nv_error_set(error, "its options were");
    for (int i = 1; i < count; i++)
        nv_error_append(error, " %s", eal.argv.items[i]);
    int parsed = rte_eal_init(count, eal.argv.items);
    if (parsed < 0) {
        eal.failed = true;
        return nv_fail_in(error, "DPDK did not start (%s%s)", rte_strerror(rte_errno),
                          rte_errno == EACCES
                              ? "; options that keep hugepage files need a writable hugetlbfs mount"
                              : "");
    }
    eal.started = true;
    eal.heap_is_private =
        !pipeline->pools->may_be_shared &&
        !USER_GAVE(&pipeline->options, "--vdev", "-a", "--allow", "-b", "--block") &&
        nv_heap_make_private();
    return parsed + 1 >= count ||
           nv_fail(error, "'%s' is not an EAL option", eal.argv.items[parsed + 1]);
}

static uint32_t list_cpus(const cpu_set_t *set, int *cpus, uint32_t most) {
    uint32_t count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && count < most; cpu++)
        if (CPU_ISSET(cpu, set))
            cpus[count++] = cpu;
    return count;
}

/* In the order that the user listed them. */
static uint32_t list_eal_cpus(int *cpus) {
    uint32_t count = 0;
    for (int position = 0; position < RTE_MAX_LCORE && count < NV_MAX_LCORES; position++) {
        unsigned lcore;
        RTE_LCORE_FOREACH (lcore) {
            rte_cpuset_t set = rte_lcore_cpuset(lcore);
            if (rte_lcore_index((int)lcore) == position && count < NV_MAX_LCORES)
                count += list_cpus(&set, cpus + count, 1);
        }
    }
    return count;
}

bool nv_eal_start(struct nv_pipeline *pipeline, size_t memory, struct nv_error *error) {
    cpu_set_t allowed;
    int cpus[NV_MAX_LCORES] = {0};
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return nv_fail(error, "cannot read the CPU affinity mask: %s", strerror(errno));
    pipeline->allowed_cpus = allowed;
    uint32_t count = list_cpus(&allowed, cpus, NV_MAX_LCORES);
    if (!eal.started && !initialise(pipeline, memory, cpus[0], error))
        return false;
    if (eal.heap_is_private && pipeline->pools->may_be_shared)
        return nv_fail(error,
                       "a device that maps netvm's memory must be in the process's first pipeline");
    pipeline->pools->may_be_shared = !eal.heap_is_private;
    /* The EAL pinned this thread, which is no worker, to the first lcore's CPU. */
    sched_setaffinity(0, sizeof allowed, &allowed);
    if (eal.cpus_given)
        count = list_eal_cpus(cpus);
    return nv_assign_cpus(pipeline, cpus, count, error);
}

void nv_runtime_shutdown(void) {
    if (eal.started) {
        /* Those that no config named. A driver may need interrupts to close one. */
        uint16_t unused;
        RTE_ETH_FOREACH_DEV (unused) {
            rte_eth_dev_close(unused);
        }
        nv_park_interrupt_thread();
        rte_eal_cleanup();
    }
    nv_buffer_free(&eal.arguments);
    free(eal.argv.items);
    memset(&eal, 0, sizeof eal);
}
