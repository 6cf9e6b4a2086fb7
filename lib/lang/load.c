#include "lang/load.h"

#include "base/file.h"

struct language {
    const char *extension;
    bool is_text;
    bool (*parse)(const char *bytes, size_t size, struct netil_module *module,
                  struct nv_error *error);
};

static const struct language languages[] = {
    {".netil", true, netil_assemble},
    {".asm", true, netil_assemble},
    {".nvm", false, netil_read_bytecode},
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

bool nv_load_module(const char *path, struct netil_module *module, struct nv_error *error) {
    netil_module_init(module, path);
    const struct language *language = language_of(path);
    if (!language)
        return unknown_language(path, error);
    nv_buffer contents = {0};
    bool loaded = (language->is_text ? nv_file_read_text : nv_file_read)(path, NV_MAX_SOURCE_BYTES,
                                                                         &contents, error) &&
                  language->parse(contents.items, contents.count, module, error);
    nv_buffer_free(&contents);
    return loaded;
}
