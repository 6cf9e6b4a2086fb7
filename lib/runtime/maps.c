#include "runtime/maps.h"

#include "maps/helpers.h"
#include "maps/ring.h"

const struct nv_maps *nv_earlier_maps(const struct nv_pipeline *pipeline,
                                      const struct nv_node *node) {
    const struct nv_node *old =
        pipeline->predecessor ? nv_graph_find(pipeline->predecessor->graph, node->name) : NULL;
    return old && node->maps ? old->maps : NULL;
}

bool nv_attach_maps(struct nv_pipeline *pipeline, struct nv_error *error) {
    nv_each (entry, &pipeline->graph->nodes) {
        const struct nv_node *node = *entry;
        if (!node->maps)
            continue;
        const struct nv_maps *earlier = nv_earlier_maps(pipeline, node);
        if (earlier && !nv_maps_inherit(node->maps, earlier, error))
            return nv_node_fail(pipeline->graph, node, "maps", error);
        nv_maps_make_resident(node->maps);
        nv_each_replica (pe, pipeline, node) {
            nv_maps_publish(node->maps, pe->replica);
            pe->machine.maps = nv_maps_views(node->maps, pe->replica);
            pe->machine.map_count = node->maps->count;
        }
    }
    return true;
}

int nv_count_lost_records(const struct nv_node *node, json_t *counters) {
    int status = 0;
    for (uint32_t number = 0; node->maps && number < node->maps->count; number++) {
        /* The others come and go while another thread may be here. */
        if (number >= node->maps->defined && number != node->maps->count - NV_PRINTS_MAP)
            continue;
        const struct nv_named_map *map = node->maps->by_number[number];
        if (!map || !nv_map_holds(map, NV_HOLDS_RECORDS))
            continue;
        uint64_t lost = 0;
        for (uint32_t replica = 0; replica < node->replicas; replica++)
            lost += nv_records_lost(map->stores[replica]);
        char name[sizeof map->name + sizeof "_lost"];
        snprintf(name, sizeof name, "%s_lost", map->name);
        status |= json_object_set_new(counters, name,
                                      json_integer((json_int_t)(lost - map->lost_before)));
    }
    return status;
}
