/* The languages. A program that is accepted is also written out, read back and run. */
#include "base/checksum.h"
#include "ir/serialize.h"
#include "jit/elf_file.h"
#include "rig.h"

#include <stdlib.h>

enum {
    BYTECODE_CRC_OFFSET = 12,
    BYTECODE_HEADER_SIZE = 20,
    OBJECT_CRC_OFFSET = 4,
};

static void check_bytecode(const struct netil_module *module) {
    nv_buffer first = {0};
    nv_buffer second = {0};
    struct netil_module copy;
    struct nv_error error;
    netil_write_bytecode(module, &first);
    netil_module_init(&copy, module->source_name.items);
    require(netil_read_bytecode(first.items, first.count, &copy, &error), "%s", error.message);
    netil_write_bytecode(&copy, &second);
    require(first.count == second.count && memcmp(first.items, second.items, first.count) == 0,
            "the bytecode changes when it is read and written");
    netil_module_free(&copy);
    nv_buffer_free(&first);
    nv_buffer_free(&second);
}

static void check_listing(const struct netil_module *module) {
    nv_buffer text = {0};
    struct netil_module copy;
    struct nv_error error;
    netil_disassemble(module, &text);
    netil_module_init(&copy, "listing");
    require(netil_assemble(text.items, text.count, &copy, &error), "%s\n%s", error.message,
            text.items);
    netil_module_free(&copy);
    nv_buffer_free(&text);
}

/* What netvm-jit would be sent must pass its verifier. */
static void check_request(const struct ir_program *program) {
    nv_buffer request = {0};
    struct ir_program copy = {0};
    struct nv_error error;
    ir_serialize(program, &request);
    require(ir_deserialize(&(struct nv_wire_reader){.bytes = request.items, .size = request.count},
                           &copy, &error),
            "%s", error.message);
    ir_program_free(&copy);
    nv_buffer_free(&request);
}

enum checks {
    CHECK_RUN = 0,
    CHECK_FORMATS = 1 << 0,
    CHECK_ENGINES = 1 << 1,
};

/* `entry` is a NetPE's in a config, and is taken over. */
static void try_entry(json_t *entry, struct span script, enum checks checks) {
    struct nv_graph graph = {0};
    struct nv_error error = {0};
    if (entry && nv_graph_add_entry(&graph, "pes", "pe", entry, &error) &&
        ir_batch(&graph.nodes.items[0]->program, &error)) {
        struct nv_node *node = graph.nodes.items[0];
        if (checks & CHECK_FORMATS && !node->ebpf) {
            check_bytecode(&node->module);
            check_listing(&node->module);
        }
        check_request(&node->program);
        struct rig rig = rig_for(node);
        if (checks & CHECK_ENGINES)
            rig_compile(&rig);
        rig_run(&rig, script, checks & CHECK_ENGINES);
        nv_native_code_free(&rig.code);
    } else if (entry) {
        check_refusal(&error);
    }
    nv_graph_free(&graph);
    json_decref(entry);
}

/* `rest` has further keys of the NetPE's entry, and then the packets. */
static void try_program(const char *file, struct span source, struct span rest,
                        enum checks checks) {
    put_file(file, source);
    json_t *entry = json_pack("{ss}", "program", file);
    json_object_update_missing_new(entry, json_of(next_part(&rest)));
    try_entry(entry, rest, checks);
}

static bool is_phonepl(struct span source) {
    return memmem(source.bytes, source.size, "class ", strlen("class ")) != NULL;
}

static bool is_elf(struct span file) {
    return file.size >= SELFMAG && memcmp(file.bytes, ELFMAG, SELFMAG) == 0;
}

void fuzz_netil(struct span input) {
    struct span source = next_part(&input);
    try_program("input.netil", source, input, CHECK_FORMATS);
}

void fuzz_netpfl(struct span input) {
    struct span source = next_part(&input);
    try_program("input.npfl", source, input, CHECK_FORMATS);
}

void fuzz_phonepl(struct span input) {
    struct span source = next_part(&input);
    try_program("input.phonepl", source, input, CHECK_FORMATS);
}

void fuzz_ebpf(struct span input) {
    struct span object = next_part(&input);
    try_program("input.o", object, input, CHECK_RUN);
}

void fuzz_engines(struct span input) {
    struct span source = next_part(&input);
    try_program(is_elf(source)       ? "input.o"
                : is_phonepl(source) ? "input.phonepl"
                                     : "input.netil",
                source, input, CHECK_ENGINES);
}

static void seal_bytecode(nv_buffer *file) {
    if (file->count < BYTECODE_HEADER_SIZE)
        return;
    uint32_t size = file->count - BYTECODE_HEADER_SIZE;
    const uint32_t seal[] = {nv_crc32(0, file->items + BYTECODE_HEADER_SIZE, size), size};
    memcpy(file->items + BYTECODE_CRC_OFFSET, seal, sizeof seal);
}

static void seal_object(nv_buffer *file) {
    struct nv_elf elf;
    const Elf64_Shdr *notes = nv_elf_open(&elf, file) ? nv_elf_section(&elf, NV_ELF_NOTES) : NULL;
    if (!notes || notes->sh_size < OBJECT_CRC_OFFSET + sizeof(uint32_t))
        return;
    size_t at = notes->sh_offset + OBJECT_CRC_OFFSET;
    size_t after = at + sizeof(uint32_t);
    uint32_t crc = nv_crc32(nv_crc32(0, file->items, at), file->items + after, file->count - after);
    memcpy(file->items + at, &crc, sizeof crc);
}

/* The checksum is put right, as someone who crafts a file would. An object's code is not run. */
void fuzz_bytecode(struct span input) {
    struct span file = next_part(&input);
    nv_buffer copy = {0};
    nv_buffer_append(&copy, file.bytes, file.size);
    (is_elf(file) ? seal_object : seal_bytecode)(&copy);
    try_program(is_elf(file) ? "input.o" : "input.nvm", (struct span){copy.items, copy.count},
                input, CHECK_FORMATS);
    nv_buffer_free(&copy);
}

/* A database, then a program that uses it. */
void fuzz_netpdl(struct span input) {
    put_file("input.xml", next_part(&input));
    struct span source = next_part(&input);
    const char *file = is_phonepl(source) ? "input.phonepl" : "input.npfl";
    put_file(file, source);
    try_entry(json_pack("{ss ss}", "program", file, "netpdl", "input.xml"), input, CHECK_RUN);
}
