/* What the handlers of a client's requests share. They are false if they refuse. */
#pragma once

#include "base/error.h"
#include "vi/nic.h"

struct nv_vi_hearing {
    struct nv_vi_nic *nic;
    struct nv_vi_client *client;
    const struct nv_vi_request *request;
    int fd;
    struct nv_vi_reply reply;
};

/* requests.c */
void nv_vi_set_refusal(struct nv_vi_hearing *hearing, enum netvm_vi_status status,
                       const char *format, ...) NV_PRINTF(3);

#define nv_vi_refuse(...) (nv_vi_set_refusal(__VA_ARGS__), nv_false())

/* mapping.c */
bool nv_vi_map_arena(struct nv_vi_hearing *hearing, void **arena);
/* The place in the arena that the request names, or NULL. */
void *nv_vi_place_queue(struct nv_vi_hearing *hearing, size_t bytes, size_t used_first);
bool nv_vi_may_register(struct nv_vi_hearing *hearing);
bool nv_vi_register(struct nv_vi_hearing *hearing);
bool nv_vi_deregister(struct nv_vi_hearing *hearing);
void nv_vi_remove_region(struct nv_vi_client *client, struct nv_vi_region *region);
