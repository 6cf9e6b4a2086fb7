#include "black_box_target.h"

#include "base/clock.h"
#include "base/text.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FIRST_LOOK_MICROSECONDS = 50000,
    /* A thread counts as polling if the busiest ran at most this many times as long. */
    BUSIEST_RATIO = 10,
    KERNEL_THREAD = 0x00200000, /* among the flags of /proc/PID/stat */
};

static long read_number(const char **text, long most) {
    *text += strspn(*text, " ");
    char *end;
    long number = isdigit((unsigned char)**text) ? strtol(*text, &end, 10) : -1;
    if (number < 0 || number > most)
        return -1;
    *text = end + strspn(end, " ");
    return number;
}

static bool parse_cores(const char *text, cpu_set_t *cores) {
    do {
        long first = read_number(&text, CPU_SETSIZE - 1);
        long last = first;
        if (*text == '-') {
            text++;
            last = read_number(&text, CPU_SETSIZE - 1);
        }
        if (first < 0 || last < first)
            return false;
        for (long cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, cores);
    } while (*text++ == ',');
    return !text[-1];
}

bool target_parse(struct target *target, const struct command *command,
                  const struct black_box_options *options, struct nv_error *error) {
    *target = (struct target){.source = NV_SAMPLER_ANY};
    if (!options->cores && !options->pid)
        usage_error(command, "say what to watch, with --cores or --pid");
    if (options->cores && !parse_cores(options->cores, &target->cores))
        usage_error(command, "--cores takes CPU numbers such as 6,7 or 2-5, not '%s'",
                    options->cores);
    const char *pid = options->pid;
    if (pid && ((target->pid = (pid_t)read_number(&pid, INT32_MAX)) <= 0 || *pid))
        usage_error(command, "--pid takes a process ID, not '%s'", options->pid);
    if (options->source) {
        optarg = (char *)options->source;
        target->source = option_choice(command, "--source", nv_sampler_source_names);
    }
    if (options->events && target->source == NV_SAMPLER_CPU_CLOCK)
        usage_error(command, "--source cpu-clock takes no --events");
    long cpus = sysconf(_SC_NPROCESSORS_CONF);
    for (long cpu = cpus; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &target->cores))
            return nv_fail(error, "--cores: there is no CPU %ld; this machine has 0 to %ld", cpu,
                           cpus - 1);
    return !options->events || nv_events_parse(options->events, &target->events, error) ||
           nv_fail_in(error, "--events");
}

static bool read_thread_file(pid_t pid, pid_t id, const char *name, char *text, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, id, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[NV_MAX(length, 0)] = '\0';
    return length > 0;
}

/* Fields of proc(5), from the third: the state. The name before it may hold anything. */
static bool read_thread(struct polling_thread *thread, bool *runnable) {
    char text[1024];
    const char *rest = read_thread_file(thread->pid, thread->id, "stat", text, sizeof text)
                           ? strrchr(text, ')')
                           : NULL;
    if (!rest || strlen(rest) < 3 || strchr("ZX", rest[2]))
        return false;
    *runnable = rest[2] == 'R';
    uint64_t fields[40] = {0};
    char *next = (char *)rest + 3;
    for (size_t i = 4; i < NV_COUNT(fields); i++)
        fields[i] = strtoull(next, &next, 10);
    thread->started = fields[22];
    thread->cpu = (int)fields[39];
    thread->total = (fields[14] + fields[15]) * (NV_NANOSECONDS / (uint64_t)sysconf(_SC_CLK_TCK));
    if (read_thread_file(thread->pid, thread->id, "schedstat", text, sizeof text))
        thread->total = NV_MAX(thread->total, strtoull(text, NULL, 10));
    cpu_set_t allowed;
    thread->pinned =
        sched_getaffinity(thread->id, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) == 1;
    /* One that has slept since it was pinned last ran somewhere else. */
    for (int cpu = 0; thread->pinned && !CPU_ISSET(thread->cpu, &allowed); cpu++)
        thread->cpu = cpu;
    return !(fields[9] & KERNEL_THREAD);
}

static int compare_ids(const void *a, const void *b) {
    return ((const struct polling_thread *)a)->id - ((const struct polling_thread *)b)->id;
}

static void scan_process(const struct target *target, pid_t pid, polling_threads *found) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *folder = pid == getpid() ? NULL : opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct polling_thread thread = {.pid = pid, .id = (pid_t)strtol(entry->d_name, NULL, 10)};
        bool runnable;
        if (!thread.id || !read_thread(&thread, &runnable))
            continue;
        const struct polling_thread *before =
            target->scanned.count ? bsearch(&thread, target->scanned.items, target->scanned.count,
                                            sizeof thread, compare_ids)
                                  : NULL;
        thread.recent = thread.total - (before ? NV_MIN(before->total, thread.total) : 0);
        /* A CPU without a timer tick books its thread's time only once a second. */
        if (runnable && !thread.recent)
            thread.recent = FIRST_LOOK_MICROSECONDS * 1000ULL;
        nv_push(found, thread);
    }
    closedir(folder);
}

static void scan(struct target *target) {
    polling_threads found = {0};
    DIR *processes = target->pid ? NULL : opendir("/proc");
    if (processes) {
        for (const struct dirent *entry; (entry = readdir(processes));)
            if (isdigit((unsigned char)*entry->d_name))
                scan_process(target, (pid_t)strtol(entry->d_name, NULL, 10), &found);
        closedir(processes);
    } else {
        scan_process(target, target->pid, &found);
    }
    if (found.count)
        qsort(found.items, found.count, sizeof *found.items, compare_ids);
    free(target->scanned.items);
    target->scanned = found;
}

static bool is_meant(const struct nv_load_map *map, const struct polling_thread *thread) {
    struct nv_code_file program;
    struct nv_error ignored;
    return map && nv_code_program(thread->id, &program, &ignored) &&
           nv_code_files_find(&map->programs, program.id) >= 0;
}

static struct polling_thread thread_on(const struct target *target, const struct nv_load_map *map,
                                       int cpu) {
    struct polling_thread best = {.cpu = cpu};
    int best_merit = 0;
    nv_each (thread, &target->scanned) {
        if (thread->cpu != cpu || !(thread->pinned || thread->recent))
            continue;
        int merit = 1 + 2 * is_meant(map, thread) + (thread->pinned && thread->recent);
        if (merit > best_merit || (merit == best_merit && thread->recent > best.recent)) {
            best = *thread;
            best_merit = merit;
        }
    }
    return best;
}

static void choose_busy(const struct target *target, polling_threads *chosen) {
    const struct polling_thread *busiest = target->scanned.items;
    nv_each (thread, &target->scanned)
        if (thread->recent > busiest->recent ||
            (thread->recent == busiest->recent && thread->total > busiest->total))
            busiest = thread;
    nv_each (thread, &target->scanned)
        if (thread == busiest || thread->recent * BUSIEST_RATIO > busiest->recent)
            nv_push(chosen, *thread);
}

static bool process_lives(struct target *target, struct nv_error *error) {
    uint64_t started = UINT64_MAX;
    nv_each (thread, &target->scanned)
        started = NV_MIN(started, thread->started);
    if (!target->pid_started && target->scanned.count)
        target->pid_started = started + 1;
    if (!target->pid_started)
        return nv_fail(error, "there is no process %d", target->pid);
    return started < target->pid_started || nv_fail(error, "process %d has ended", target->pid);
}

bool target_find_threads(struct target *target, const struct nv_load_map *map,
                         polling_threads *chosen, struct nv_error *error) {
    if (!target->scanned.count) {
        scan(target);
        nv_sleep_microseconds(FIRST_LOOK_MICROSECONDS);
    }
    scan(target);
    if (target->pid && !process_lives(target, error))
        return false;
    chosen->count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &target->cores))
            nv_push(chosen, thread_on(target, map, cpu));
    if (!CPU_COUNT(&target->cores))
        choose_busy(target, chosen);
    return !(chosen->failed || target->scanned.failed) || nv_fail_memory(error);
}

struct nv_sampler_request target_request(const struct target *target,
                                         const struct polling_thread *thread, double interval) {
    return (struct nv_sampler_request){.source = target->source,
                                       .events = &target->events,
                                       .thread = thread->id,
                                       .cpu = thread->pinned || !thread->id ? thread->cpu : -1,
                                       .interval = interval};
}

void target_free(struct target *target) {
    free(target->scanned.items);
}
