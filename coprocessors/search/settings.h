/* The parameters of `search`, with its patterns compiled. */
#pragma once

#include "common/patterns.h"
#include "common/setup.h"

struct nv_search_settings {
    struct nv_database *block;
    struct nv_database *stream; /* NULL without streams */
    uint32_t stream_count;
};

bool nv_search_settings_read(void *result, const struct nv_parameters *parameters,
                             struct nv_error *error);
void nv_search_settings_free(void *settings);
