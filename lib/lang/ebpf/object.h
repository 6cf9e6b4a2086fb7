/* An object from `clang -target bpf`, read and linked without the kernel. */
#pragma once

#include "ir/ir.h"

#include <linux/bpf.h>

/* An entry of a `.values` initialiser: the number of a program, or of an inner map. */
struct ebpf_initial_slot {
    uint32_t key, number;
};

/* A map as the object defines it. Each section of global data is an array of one value. */
struct ebpf_map {
    char name[NV_NAME_SIZE]; /* of the variable, or of a section such as ".bss" */
    uint32_t type;           /* enum bpf_map_type */
    uint32_t key_size, value_size, max_entries;
    uint32_t flags;                /* BPF_F_*; constant data has BPF_F_RDONLY_PROG */
    uint32_t key_type, value_type; /* in the BTF, or 0; global data's value is a DATASEC */
    bool is_global_data;
    void *initial_value;    /* of global data: `value_size` bytes, or NULL for zeros */
    struct ebpf_map *inner; /* what the members of a map of maps are like */
    NV_VECTOR(struct ebpf_initial_slot) initial_slots;
};

struct ebpf_program {
    char name[NV_NAME_SIZE], section[NV_NAME_SIZE];
    uint32_t first; /* instruction */
    bool is_xdp;    /* its section names no other kind of program */
};

/* What is known of an instruction besides its bytes. */
struct ebpf_note {
    uint32_t line;       /* as in the IR; without line information, its number in its section */
    uint32_t first, end; /* of its function */
    uint32_t refusal;    /* why it cannot run, as an offset into `refusals`; or 0 */
};

struct ebpf_object {
    char *path;
    struct bpf_object *handle;
    const struct btf *btf; /* NULL if it was compiled without -g */
    NV_VECTOR(struct ebpf_map) maps;
    NV_VECTOR(struct ebpf_program) programs;

    /*
     * All sections of code, end to end. Calls are relative, and a map is named by its number with
     * BPF_PSEUDO_MAP_IDX or BPF_PSEUDO_MAP_IDX_VALUE.
     */
    NV_VECTOR(struct bpf_insn) code;
    struct ebpf_note *notes; /* for each instruction */
    nv_buffer refusals;
    nv_buffer source_names; /* as a program's `source_name` */
    bool has_lines;
};

/* Returns NULL on failure. `path` is for messages. */
struct ebpf_object *ebpf_open(const char *path, const void *bytes, size_t size,
                              struct nv_error *error);
void ebpf_close(struct ebpf_object *object);

/* Puts the object's path and the instruction's source line before the error. Returns false. */
bool ebpf_fail_at(const struct ebpf_object *object, uint32_t pc, struct nv_error *error);

/* Refuses a map that cannot be used here. */
bool ebpf_check_map(const struct ebpf_map *map, struct nv_error *error);
