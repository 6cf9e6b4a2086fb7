/* What the fuzz targets share. docs/testing.md describes their inputs. */
#pragma once

#include "graph/graph.h"
#include "jit/jit.h"

struct span {
    const char *bytes;
    size_t size;
};

struct target {
    const char *name;
    /* Aborts on a fault. */
    void (*run)(struct span input);
};

/* targets.c: NULL if there is none. */
const struct target *find_target(const char *name);

void fuzz_netil(struct span input);
void fuzz_bytecode(struct span input);
void fuzz_netpfl(struct span input);
void fuzz_netpdl(struct span input);
void fuzz_phonepl(struct span input);
void fuzz_ebpf(struct span input);
void fuzz_engines(struct span input);
void fuzz_stock(struct span input);
void fuzz_config(struct span input);
void fuzz_control(struct span input);
void fuzz_estimator(struct span input);
void fuzz_vi(struct span input);
void fuzz_vi_wire(struct span input);

/* The fuzzer has LLVM in its process, to follow the code generator; a replay runs netvm-jit. */
bool compile_natively(const struct ir_program *program, nv_buffer *object, struct nv_error *error);

/* sandbox.c: moves into a new, empty folder that is removed at exit, and cannot leave it. */
void enter_sandbox(void);
/* Starts DPDK, unless it runs already. */
void need_dpdk(void);

/* input.c: takes the next part off an input, up to a line `%%`. */
struct span next_part(struct span *input);
/* Past the end of the input, these give zeros. */
void take_bytes(struct span *input, void *bytes, size_t size);
uint8_t take_byte(struct span *input);
void put_file(const char *name, struct span contents);
json_t *json_of(struct span text);

void check_refusal(const struct nv_error *error);

_Noreturn void report_fault(const char *format, ...) NV_PRINTF(1);
#define require(condition, ...) ((condition) ? (void)0 : report_fault(__VA_ARGS__))
