#include "base/file.h"
#include "compile.h"

#include <string.h>
#include <unistd.h>

static const char *const forms[] = {"netil", "bytecode", "ir", "asm", "object", NULL};

static enum form form_by_extension(const char *path) {
    static const struct {
        const char *extension;
        enum form form;
    } known[] = {{".netil", FORM_NETIL},
                 {".asm", FORM_NETIL},
                 {".ir", FORM_IR},
                 {".s", FORM_ASSEMBLY},
                 {".o", FORM_OBJECT}};
    for (size_t i = 0; i < NV_COUNT(known); i++)
        if (nv_path_has_extension(path, known[i].extension))
            return known[i].form;
    return FORM_BYTECODE;
}

static bool compile_portably(const struct compile_request *request, nv_buffer *output,
                             struct nv_error *error) {
    struct nv_graph graph = {0};
    const struct nv_node *node = load_alone(&graph, request->path, &request->options, error);
    if (node && node->ebpf && request->form != FORM_IR) {
        nv_error_set(error, "%s: an XDP object has no %s; --emit takes ir, asm or object for it",
                     request->path, forms[request->form]);
        node = NULL;
    }
    if (node && request->form == FORM_NETIL)
        netil_disassemble(&node->module, output);
    else if (node && request->form == FORM_BYTECODE)
        netil_write_bytecode(&node->module, output);
    else if (node)
        ir_print(&node->program, output);
    nv_graph_free(&graph);
    return node != NULL;
}

static bool is_for_xdp(const struct compile_request *request) {
    return request->target && strcmp(request->target, "xdp") == 0;
}

static bool translate(const struct compile_request *request, nv_buffer *output,
                      struct nv_error *error) {
    if (request->form < FORM_ASSEMBLY)
        return compile_portably(request, output, error);
    if (is_for_xdp(request))
        return compile_for_xdp(request, output, error);
    return compile_for_cpu(request, output, error);
}

static bool compile(const struct compile_request *request, struct nv_error *error) {
    const char *path = request->output_path;
    if (nv_file_same(request->path, path) ||
        (request->options.netpdl && nv_file_same(request->options.netpdl, path)))
        return nv_fail(error, "%s: this output is also the input, and writing would destroy it",
                       path);
    nv_buffer output = {0};
    bool compiled = translate(request, &output, error) &&
                    (!output.failed || nv_fail_memory(error)) &&
                    nv_file_write(path, output.items, output.count, error);
    nv_buffer_free(&output);
    return compiled;
}

static void check_usage(const struct command *command, const struct compile_request *request) {
    bool is_binary = request->form == FORM_BYTECODE || request->form == FORM_OBJECT;
    if (is_binary && strcmp(request->output_path, "-") == 0 && isatty(STDOUT_FILENO))
        usage_error(command, "%s is not for a terminal; name a file, or use --emit",
                    forms[request->form]);
    if (request->target && request->form < FORM_ASSEMBLY)
        usage_error(command, "%s is the same for every target; leave out --target or --emit",
                    forms[request->form]);
    if (is_for_xdp(request) && request->form == FORM_ASSEMBLY)
        usage_error(command, "--target xdp makes an object; `llvm-objdump -d` shows its code");
    check_program_options(command, request->path, &request->options);
    if (is_config(request->path) && request->form != FORM_OBJECT)
        usage_error(command, "a config compiles only to an object, such as -o FILE.o");
    if (!is_config(request->path) && request->override_count)
        usage_error(command, "--set goes with a config");
}

static int compile_main(const struct command *command, int argc, char **argv) {
    static const char *const targets[] = {"x86_64",       "x86_64-v3", "aarch64",
                                          "aarch64-v8.1", "xdp",       NULL};
    char *overrides[argc];
    struct compile_request request = {.overrides = overrides};
    int form = -1;
    for (int option; (option = next_option(command, argc, argv)) != OPTION_END;) {
        if (option == 'o')
            request.output_path = optarg;
        else if (option == OPTION_NETPDL)
            request.options.netpdl = optarg;
        else if (option == OPTION_ENTRY)
            request.options.entry = optarg;
        else if (option == OPTION_SET)
            overrides[request.override_count++] = option_assignment(command);
        else if (option == OPTION_EMIT)
            form = option_choice(command, "--emit", forms);
        else
            request.target = targets[option_choice(command, "--target", targets)];
    }
    request.path = only_operand(command, argc, argv, "a program or a config");
    if (!request.output_path)
        usage_error(command, "-o FILE is missing; - is standard output");
    request.form = form < 0 ? form_by_extension(request.output_path) : (enum form)form;
    if (form < 0 && request.target && request.form != FORM_ASSEMBLY)
        request.form = FORM_OBJECT;
    check_usage(command, &request);
    struct nv_error error;
    return compile(&request, &error) ? EXIT_DONE : report_error(&error);
}

const struct command compile_command = {
    .name = "compile",
    .summary = "translate a program to bytecode, NetIL, IR or machine code",
    .help =
        "usage: netvm compile PROGRAM [--emit FORM] [--target TARGET] -o FILE\n"
        "       netvm compile CONFIG.json [--set json.path=VALUE]... [--target TARGET] -o FILE.o\n"
        "\n"
        "  --emit FORM      netil, bytecode, ir, asm or object; by default what FILE's\n"
        "                   extension says (.netil .asm .ir .s .o), or else bytecode\n"
        "  --target TARGET  x86_64, x86_64-v3, aarch64, aarch64-v8.1, or xdp for the Linux\n"
        "                   kernel; it makes object the default form\n"
        "  --netpdl FILE    the protocol database of a NetPFL or Phonepl program\n"
        "  --entry NAME     which of an XDP object's programs\n"
        "  -o FILE          - is standard output\n",
    .short_options = ":ho:",
    .options = (const struct option[]){{"emit", required_argument, NULL, OPTION_EMIT},
                                       {"target", required_argument, NULL, OPTION_TARGET},
                                       {"netpdl", required_argument, NULL, OPTION_NETPDL},
                                       {"entry", required_argument, NULL, OPTION_ENTRY},
                                       {"set", required_argument, NULL, OPTION_SET},
                                       {"help", no_argument, NULL, 'h'},
                                       {0}},
    .main = compile_main,
};
