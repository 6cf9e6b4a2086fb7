/* An eBPF object while it is built. Failures to allocate are found when it is written. */
#pragma once

#include "base/macros.h"
#include "base/vector.h"

#include <bpf/btf.h>
#include <linux/bpf.h>

/* Starts the names of an object's own things, which so leave every entry and table its name. */
#define XDP_OWN "netvm__"

/* So that a section stays within the verifier's reach. */
enum {
    XDP_LARGEST_GLOBAL = 1 << 27
};

/* A C identifier that every kernel takes. */
struct xdp_name {
    char text[100];
};

struct xdp_global {
    struct xdp_name name;
    nv_buffer bytes; /* empty if all are zero, or if it is too large to be used */
    uint32_t size;
    int type; /* in BTF; 0 for plain bytes */
    bool is_constant;
    bool is_used; /* the others are left out */
};

struct xdp_map {
    struct xdp_name name;
    uint32_t kind, flags, capacity;
    int key_type, value_type;
    bool is_used;
};

struct xdp_function {
    struct xdp_name name;
    uint32_t first; /* instruction */
    bool is_entry;  /* those come last */
};

enum xdp_symbol_kind {
    XDP_FUNCTION,
    XDP_MAP,
    XDP_GLOBAL,
};

struct xdp_reference {
    uint32_t insn;
    enum xdp_symbol_kind kind;
    uint32_t index;
};

/* Where the instructions from `insn` on come from. */
struct xdp_line {
    uint32_t insn, line;
};

struct xdp_object {
    struct btf *btf;
    int byte_type, word_type, count_type, int_type;
    uint32_t state_size; /* of what every function but an entry gets a pointer to */
    const char *entry_section;
    const nv_buffer *source_names; /* as an IR program has them, and their lines */
    NV_VECTOR(struct xdp_line) lines;
    NV_VECTOR(struct bpf_insn) code;
    NV_VECTOR(struct xdp_function) functions;
    NV_VECTOR(struct xdp_map) maps;
    NV_VECTOR(struct xdp_global) globals;
    NV_VECTOR(struct xdp_reference) references;
    bool failed;
};

bool xdp_object_create(struct xdp_object *object, struct nv_error *error);
void xdp_object_free(struct xdp_object *object);
bool xdp_object_failed(const struct xdp_object *object);

/* These give an index. A name that is taken gets a number after it. `bytes` may be NULL. */
uint32_t xdp_add_global(struct xdp_object *object, const char *name, const void *bytes,
                        uint32_t size, bool is_constant);
uint32_t xdp_add_map(struct xdp_object *object, const char *name, struct xdp_map map);
uint32_t xdp_begin_function(struct xdp_object *object, const char *name, bool is_entry);

/* Says where the next instructions come from; 0 is nowhere. */
void xdp_note_line(struct xdp_object *object, uint32_t line);

/* These give a BTF type. A structure's members are added right after it, and named as above. */
int xdp_array_type(struct xdp_object *object, int element, uint32_t count);
int xdp_struct_type(struct xdp_object *object, const char *name, uint32_t size);
void xdp_add_member(struct xdp_object *object, const char *name, int type, uint32_t offset);

/* Notes the failure of one of libbpf's btf__add calls, and passes the result on. */
int xdp_checked(struct xdp_object *object, int result);

/* Fills the empty `output` with an ELF file. */
bool xdp_write_object(struct xdp_object *object, nv_buffer *output, struct nv_error *error);

/* For the writer: where things lie, and the BTF that says so. */

enum {
    XDP_MAP_DEFINITION_SIZE = 5 * sizeof(uint64_t)
};

enum xdp_section {
    XDP_SECTION_TEXT = 1,
    XDP_SECTION_ENTRIES,
    XDP_SECTION_MAPS,
    XDP_SECTION_DATA,
    XDP_SECTION_BSS,
    XDP_SECTION_RODATA,
    XDP_SECTION_TEXT_RELOCATIONS,
    XDP_SECTION_ENTRY_RELOCATIONS,
    XDP_SECTION_BTF,
    XDP_SECTION_BTF_EXT,
    XDP_SECTION_SYMBOLS,
    XDP_SECTION_STRINGS,
    XDP_SECTION_COUNT,
};

struct xdp_symbol {
    const char *name;
    enum xdp_symbol_kind kind;
    uint32_t index;
    enum xdp_section section;
    uint32_t offset, size;
    int type; /* its own in BTF */
};

struct xdp_layout {
    NV_VECTOR(struct xdp_symbol) symbols;
    struct {
        const char *name;
        nv_buffer bytes;
        uint32_t size; /* of one that holds symbols */
    } sections[XDP_SECTION_COUNT];
};

/* Fills the two BTF sections. */
void xdp_describe_symbols(struct xdp_object *object, struct xdp_layout *layout);
