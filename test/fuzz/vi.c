/* Requests and descriptors from two applications, whose first VIs begin connected. */
#include "vi_rig.h"

void fuzz_vi(struct span input) {
    static struct vi_rig rig;
    vi_rig_create(&rig);
    vi_rig_connect(&rig, 0, "a", NETVM_VI_PEER);
    vi_rig_connect(&rig, 1, "a", NETVM_VI_PEER);
    while (input.size)
        vi_rig_act(&rig, &input);
    nv_vi_poll(&rig.nic, true);
    vi_rig_destroy(&rig);
}
