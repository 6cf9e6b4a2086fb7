#include "ports/interface/xdp_program.h"

#include "ports/interface/driver.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <unistd.h>

static int load(const struct nv_xdp_program *program) {
    static const struct bpf_insn pass[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    /* return bpf_redirect_map(&sockets, context->rx_queue_index, XDP_PASS); */
    const struct bpf_insn redirect[] = {
        {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, offsetof(struct xdp_md, rx_queue_index),
         0},
        // NOLINTNEXTLINE(misc-redundant-expression): two of these are zero
        {BPF_LD | BPF_IMM | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, program->map_fd},
        {0}, /* the upper half of that load */
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, 0, 0, XDP_PASS},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    struct bpf_prog_load_opts options = {
        .sz = sizeof options,
        .expected_attach_type = BPF_XDP,
        .prog_flags = program->multi_buffer ? BPF_F_XDP_HAS_FRAGS : 0,
    };
    return bpf_prog_load(BPF_PROG_TYPE_XDP, "netvm", "BSD", program->sockets ? redirect : pass,
                         program->sockets ? NV_COUNT(redirect) : NV_COUNT(pass), &options);
}

static int create_link(int program_fd, const struct nv_netdev *netdev, uint32_t mode) {
    struct bpf_link_create_opts options = {.sz = sizeof options, .flags = mode};
    return bpf_link_create(program_fd, netdev->index, BPF_XDP, &options);
}

static const char *capabilities_for(const struct nv_xdp_program *program) {
    return program->sockets ? NV_AF_XDP_CAPABILITIES : NV_OFFLOAD_CAPABILITIES;
}

static bool is_taken(int result) {
    return result == -EBUSY || result == -EEXIST;
}

static bool attach(struct nv_xdp_program *program, int program_fd, const struct nv_netdev *netdev,
                   struct nv_error *error) {
    const char *name = netdev->name;
    int result = create_link(program_fd, netdev, XDP_FLAGS_DRV_MODE);
    program->native = result >= 0;
    if (!program->native && !is_taken(result)) {
        /* Generic mode would turn these off, and nothing would turn them on again. */
        if (netdev->merges_frames)
            return nv_fail(error,
                           "%s merges received frames, which XDP does not allow; run `sudo ethtool "
                           "-K %s lro off rx-gro-hw off`",
                           name, name);
        result = create_link(program_fd, netdev, XDP_FLAGS_SKB_MODE);
    }
    if (is_taken(result))
        return nv_fail(error,
                       "another XDP program is attached to %s; stop its owner, or find its mode "
                       "with `ip link show %s` and remove it with `sudo ip link set %s xdp off` "
                       "(or xdpgeneric)",
                       name, name, name);
    if (result < 0)
        return nv_interface_fail(error, netdev, "attach an XDP program", -result,
                                 capabilities_for(program));
    program->link_fd = result;
    return true;
}

static bool load_and_attach(struct nv_xdp_program *program, const struct nv_netdev *netdev,
                            struct nv_error *error) {
    program->own_fd = load(program);
    if (program->own_fd < 0)
        return nv_interface_fail(error, netdev, "load an XDP program", -program->own_fd,
                                 capabilities_for(program));
    bool attached = attach(program, program->own_fd, netdev, error);
    if (!attached)
        close(program->own_fd);
    return attached;
}

bool nv_xdp_program_attach(struct nv_xdp_program *program, const struct nv_netdev *netdev,
                           struct nv_error *error) {
    if (program->sockets)
        program->map_fd = bpf_map_create(BPF_MAP_TYPE_XSKMAP, "netvm_sockets", sizeof(uint32_t),
                                         sizeof(int), program->sockets, NULL);
    if (program->map_fd < 0)
        return nv_interface_fail(error, netdev, "load an XDP program", -program->map_fd,
                                 NV_AF_XDP_CAPABILITIES);
    program->attached = load_and_attach(program, netdev, error);
    if (!program->attached && program->sockets)
        close(program->map_fd);
    return program->attached;
}

bool nv_xdp_program_replace(const struct nv_xdp_program *program, const struct nv_netdev *netdev,
                            int program_fd, struct nv_error *error) {
    int result =
        bpf_link_update(program->link_fd, program_fd < 0 ? program->own_fd : program_fd, NULL);
    return result == 0 || nv_interface_fail(error, netdev, "replace the XDP program", -result,
                                            NV_OFFLOAD_CAPABILITIES);
}

bool nv_xdp_program_redirect(const struct nv_xdp_program *program, const struct nv_netdev *netdev,
                             uint32_t queue, int socket_fd, struct nv_error *error) {
    int result = bpf_map_update_elem(program->map_fd, &queue, &socket_fd, BPF_ANY);
    return result == 0 || nv_interface_fail(error, netdev, "redirect a receive queue", -result,
                                            NV_AF_XDP_CAPABILITIES);
}

void nv_xdp_program_detach(struct nv_xdp_program *program) {
    if (!program->attached)
        return;
    close(program->link_fd);
    close(program->own_fd);
    if (program->sockets)
        close(program->map_fd);
    program->attached = false;
}
