#include "xdp/routes.h"

#include "lpm/lookup.h"

#include <assert.h>
#include <endian.h>

static_assert((int)XDP_ROUTE_VALUE == NV_LPM_VALUE && (int)XDP_ROUTE_FOUND == NV_LPM_FOUND,
              "the registers are those of the coprocessor");

uint32_t xdp_list_routes(const void *settings, bool is_ipv6, nv_buffer *rows) {
    const struct nv_routes *routes = settings;
    const struct nv_route_family *family = is_ipv6 ? &routes->ipv6 : &routes->ipv4;
    for (uint32_t i = 0; i < family->count; i++) {
        const struct nv_route *route = &family->routes[i];
        nv_buffer_append(rows, &(uint32_t){route->prefix.length}, sizeof(uint32_t));
        for (uint32_t word = 0; word < xdp_address_words(is_ipv6); word++)
            nv_buffer_append(rows, &(uint32_t){htobe32(route->prefix.words[word])},
                             sizeof(uint32_t));
        nv_buffer_append(rows, &routes->values.items[route->hop], sizeof(uint32_t));
    }
    return family->count;
}
