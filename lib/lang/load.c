#include "lang/load.h"

#include "base/file.h"
#include "lang/netpfl/rules.h"
#include "lang/phonepl/phonepl.h"

struct language {
    const char *extension;
    bool is_text;
    bool (*parse)(const char *bytes, size_t size, struct netil_module *module,
                  struct nv_error *error);
    /* In place of `parse`, for a language that has options. */
    bool (*compile)(const struct nv_source_text *source, const struct nv_load_options *options,
                    struct netil_module *module, struct nv_error *error);
};

static bool refuse_object(const char *bytes, size_t size, struct netil_module *module,
                          struct nv_error *error) {
    (void)bytes, (void)size;
    return nv_fail(error, "%s: an object cannot be turned into NetIL", module->source_name.items);
}

static const struct language languages[] = {
    {".npfl", true, NULL, NULL}, /* its rules are kept, to serve other link types */
    {".phonepl", true, NULL, phonepl_compile},
    {".netil", true, netil_assemble, NULL},
    {".asm", true, netil_assemble, NULL},
    {".nvm", false, netil_read_bytecode, NULL},
    {".o", false, refuse_object, NULL}, /* see ebpf/lower.h */
};

static bool unknown_language(const char *path, struct nv_error *error) {
    nv_error_set(error, "%s: the extension names no language that this version reads", path);
    for (size_t i = 0; i < NV_COUNT(languages); i++)
        nv_error_append(error, "%s%s", i ? ", " : "; it reads ", languages[i].extension);
    return false;
}

static const struct language *language_of(const char *path) {
    for (size_t i = 0; i < NV_COUNT(languages); i++)
        if (nv_path_has_extension(path, languages[i].extension))
            return &languages[i];
    return NULL;
}

bool nv_is_program(const char *path) {
    return language_of(path) != NULL;
}

static bool translate(const struct language *language, const struct nv_source_text *source,
                      const struct nv_load_options *options, struct netil_module *module,
                      struct netpfl_rules **rules, struct nv_error *error) {
    if (options->entry)
        return nv_fail(error, "%s: only an XDP object has an entry to choose", source->name);
    if (language->compile)
        return language->compile(source, options, module, error);
    if (json_object_size(options->params))
        return nv_fail(error, "%s: only a Phonepl program has parameters", options->params_place);
    if (language->parse)
        return language->parse(source->text, source->size, module, error);
    *rules = netpfl_parse(source, options->netpdl, error);
    return *rules && netpfl_generate(*rules, NETPDL_ETHERNET, module, error);
}

bool nv_load_program(const char *path, const struct nv_load_options *options,
                     struct netil_module *module, struct netpfl_rules **rules,
                     struct nv_error *error) {
    static const struct nv_load_options none;
    netil_module_init(module, path);
    const struct language *language = language_of(path);
    if (!language)
        return unknown_language(path, error);
    nv_buffer contents = {0};
    bool loaded =
        (language->is_text ? nv_file_read_text : nv_file_read)(path, NV_MAX_SOURCE_BYTES, &contents,
                                                               error) &&
        translate(language, &(struct nv_source_text){path, contents.items, contents.count},
                  options ? options : &none, module, rules, error);
    nv_buffer_free(&contents);
    return loaded;
}

bool nv_load_module(const char *path, const struct nv_load_options *options,
                    struct netil_module *module, struct nv_error *error) {
    struct netpfl_rules *rules = NULL;
    bool loaded = nv_load_program(path, options, module, &rules, error);
    netpfl_free(rules);
    return loaded;
}
