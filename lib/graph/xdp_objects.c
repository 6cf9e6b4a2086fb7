#include "graph/xdp_objects.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

static bool check_interface(const struct ebpf_interface *earlier, uint32_t count, const char *name,
                            const json_t *index, struct nv_error *error) {
    if (!netil_is_name(name) || strlen(name) >= NV_NAME_SIZE)
        return nv_fail(error, "a name is made of letters, digits and _");
    if (nv_find_keyword(ebpf_port_names, name) >= 0)
        return nv_fail(error, "every XDP program has a port of this name already");
    if (!json_is_integer(index) || json_integer_value(index) < 1 ||
        json_integer_value(index) > INT32_MAX)
        return nv_fail(error, "expected the index that the program knows it by, from 1 to %d",
                       INT32_MAX);
    for (uint32_t i = 0; i < count; i++)
        if (earlier[i].index == json_integer_value(index))
            return nv_fail(error, "'%s' has this index already", earlier[i].name);
    return true;
}

bool nv_config_xdp(const json_t *object, struct ebpf_interface interfaces[EBPF_MAX_INTERFACES],
                   struct nv_load_options *options, struct nv_error *error) {
    json_t *named = NULL;
    if (!nv_json_string(object, "entry", &options->entry, error) ||
        !nv_json_member(object, "interfaces", JSON_OBJECT, &named, error))
        return false;
    if (json_object_size(named) > EBPF_MAX_INTERFACES)
        return nv_fail(error, "interfaces: there are more than the limit of %d",
                       EBPF_MAX_INTERFACES);
    options->interfaces = interfaces;
    const char *name;
    json_t *index;
    json_object_foreach (named, name, index) {
        if (!check_interface(interfaces, options->interface_count, name, index, error))
            return nv_fail_in(error, "interfaces.%.128s", name);
        interfaces[options->interface_count++] =
            (struct ebpf_interface){name, (uint32_t)json_integer_value(index)};
    }
    return true;
}

bool nv_node_lower_xdp(struct nv_node *node, const char *bytes, size_t size,
                       const struct nv_load_options *options, struct nv_error *error) {
    node->ebpf = ebpf_open(node->program_path, bytes, size, error);
    const struct ebpf_program *entry =
        node->ebpf ? ebpf_choose_program(node->ebpf, options->entry, error) : NULL;
    return entry && ebpf_lower(node->ebpf, entry, options->interfaces, options->interface_count,
                               &node->program, error);
}

bool nv_node_load_xdp(struct nv_node *node, const struct nv_load_options *options,
                      struct nv_error *error) {
    static const struct nv_load_options none;
    netil_module_init(&node->module, node->program_path);
    nv_buffer contents = {0};
    bool loaded = nv_file_read(node->program_path, NV_MAX_SOURCE_BYTES, &contents, error) &&
                  nv_node_lower_xdp(node, contents.count ? contents.items : "", contents.count,
                                    options ? options : &none, error);
    nv_buffer_free(&contents);
    return loaded;
}
