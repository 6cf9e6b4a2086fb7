/* Random work over a bad link, against a model that does each descriptor at once and in order. */
#include "base/checksum.h"
#include "base/headers.h"
#include "base/random.h"
#include "vi/wire/crc32c.h"
#include "vi/wire/format.h"
#include "wire_rig.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdlib.h>

enum {
    DESCRIPTORS = 300, /* enough for every count to wrap */
    HOT_SIZE = 64,     /* where most work falls, so that its order matters */
};

struct outcome {
    enum netvm_vi_status status;
    uint32_t length, crc; /* of the segment's bytes afterwards */
};

/* One direction of a connection. */
struct model {
    struct nv_vi *from, *to;
    uint8_t region[REGION_SIZE];
    struct outcome sends[DESCRIPTORS], receives[DESCRIPTORS];
    struct nv_vi_work planned[DESCRIPTORS]; /* receives, which are posted later */
    uint32_t messages;
};

static uint32_t seeds(uint32_t usual) {
    const char *text = getenv("NETVM_TEST_SEEDS");
    return NV_MAX(usual, text ? (uint32_t)strtoul(text, NULL, 10) : 0);
}

static uint32_t random_length(uint64_t *seed) {
    if (!random_below(seed, 400))
        return NETVM_VI_MAX_MESSAGE;
    /* Near the edges of datagrams at an MTU of 576. */
    if (!random_below(seed, 4))
        return 484 + random_below(seed, 32) + 510 * random_below(seed, 2);
    return random_below(seed, 1U << random_below(seed, 15));
}

static struct nv_vi_work random_work(uint64_t *seed) {
    static const enum netvm_vi_op ops[] = {NETVM_VI_SEND,      NETVM_VI_SEND,
                                           NETVM_VI_WRITE,     NETVM_VI_READ,
                                           NETVM_VI_FETCH_ADD, NETVM_VI_COMPARE_SWAP};
    struct nv_vi_work work = {.op = ops[random_below(seed, NV_COUNT(ops))],
                              .length = random_length(seed),
                              .remote_address = BASE + random_below(seed, HOT_SIZE),
                              .remote_handle = HANDLE,
                              .operand = nv_random_next(seed)};
    if (work.op >= NETVM_VI_FETCH_ADD) {
        work.length = sizeof(uint64_t);
        work.remote_address -= work.remote_address % sizeof(uint64_t);
    }
    const uint32_t fault = random_below(seed, 40);
    if (fault == 0)
        work.remote_handle++;
    else if (fault == 1)
        work.remote_address = BASE + REGION_SIZE - work.length + 1;
    else if (fault == 2)
        work.status = NETVM_VI_BAD_RANGE;
    else if (fault == 3)
        work.op = NETVM_VI_PULL;
    return work;
}

static enum netvm_vi_status model_message(struct rig *rig, struct model *model,
                                          const struct entry *entry) {
    const uint32_t length = entry->work.length;
    const uint32_t fault = random_below(&rig->seed, 20);
    struct nv_vi_work *receive = &model->planned[model->messages];
    struct outcome *outcome = &model->receives[model->messages++];
    *receive = (struct nv_vi_work){.op = NETVM_VI_RECEIVE, .length = length + fault % 2};
    *outcome = (struct outcome){NETVM_VI_OK, length, nv_crc32c(entry->bytes, length)};
    if (fault == 0 && length) {
        receive->length--;
        return outcome->status = NETVM_VI_TOO_LONG;
    }
    if (fault != 1)
        return NETVM_VI_OK;
    *outcome = (struct outcome){.status = receive->status = NETVM_VI_BAD_TAG};
    return NETVM_VI_NOT_RECEIVED;
}

static void post_random(struct rig *rig, struct model *model) {
    struct nv_vi_work work = random_work(&rig->seed);
    const bool is_allowed =
        work.remote_handle == HANDLE && work.remote_address + work.length <= BASE + REGION_SIZE;
    uint8_t *far = model->region + (is_allowed ? work.remote_address - BASE : 0);
    uint64_t word = 0;
    if (work.op >= NETVM_VI_FETCH_ADD && work.length == sizeof word)
        memcpy(&word, far, sizeof word);
    work.compare = word + random_below(&rig->seed, 2);
    struct outcome *outcome = &model->sends[model->from->sends.posted];
    const struct entry *entry = rig_post(rig, model->from, work);
    *outcome = (struct outcome){work.status, 0, nv_crc32c(entry->bytes, work.length)};
    if (work.status)
        return;
    if (work.op == NETVM_VI_PULL) {
        outcome->status = NETVM_VI_UNSUPPORTED;
    } else if (work.op == NETVM_VI_SEND) {
        outcome->status = model_message(rig, model, entry);
    } else if (!is_allowed) {
        outcome->status = NETVM_VI_DENIED;
    } else if (work.op == NETVM_VI_WRITE) {
        memcpy(far, entry->bytes, work.length);
    } else {
        outcome->crc = nv_crc32c(far, work.length);
        if (work.op == NETVM_VI_FETCH_ADD)
            memcpy(far, &(uint64_t){word + work.operand}, sizeof word);
        else if (work.op == NETVM_VI_COMPARE_SWAP && word == work.compare)
            memcpy(far, &work.operand, sizeof word);
    }
    outcome->length = outcome->status ? 0 : work.length;
}

/* Returns whether all is posted and complete. */
static bool feed(struct rig *rig, struct model *model) {
    struct queue *sends = &model->from->sends;
    struct queue *receives = &model->to->receives;
    for (uint32_t burst = random_below(&rig->seed, 20) ? 0 : random_below(&rig->seed, 100);
         burst && sends->posted < DESCRIPTORS; burst--)
        post_random(rig, model);
    for (uint32_t burst = random_below(&rig->seed, 20) ? 0 : random_below(&rig->seed, 16);
         burst && receives->posted < model->messages; burst--) {
        struct outcome *outcome = &model->receives[receives->posted];
        const struct entry *entry = rig_post(rig, model->to, model->planned[receives->posted]);
        if (outcome->status)
            outcome->crc = nv_crc32c(entry->bytes, entry->work.length);
    }
    return sends->completed == DESCRIPTORS || !model->from->is_connected;
}

static void check_queue(const struct queue *queue, const struct outcome *outcomes, uint32_t count) {
    assert_int_equal(queue->completed, count);
    for (uint32_t i = 0; i < count; i++) {
        const struct entry *entry = &queue->entries[i];
        assert_int_equal(entry->status, outcomes[i].status);
        assert_int_equal(entry->length, outcomes[i].length);
        assert_int_equal(
            nv_crc32c(entry->bytes, entry->status ? entry->work.length : entry->length),
            outcomes[i].crc);
    }
}

/* Works two connections in both directions. The caller frees the four models. */
static struct model *run_work(struct rig *rig) {
    struct model *models = calloc(4, sizeof *models);
    assert_non_null(models);
    for (int i = 0; i < 4; i++) {
        models[i].from = &rig->sides[i % 2].vis[i / 2];
        models[i].to = &rig->sides[!(i % 2)].vis[i / 2];
    }
    RIG_UNTIL(rig, feed(rig, &models[0]) + feed(rig, &models[1]) + feed(rig, &models[2]) +
                           feed(rig, &models[3]) ==
                       4);
    return models;
}

static void all_is_done_once_and_in_order(void **state __attribute__((unused))) {
    static const uint32_t mtus[] = {576, 576, 1500, 9000};
    uint64_t seen[NV_WIRE_TAKEN] = {0};
    for (uint64_t seed = 0; seed < seeds(12); seed++) {
        struct rig *rig = rig_create(seed, mtus[seed % 4], mtus[seed / 2 % 2 + 2]);
        rig->loses = seed ? random_below(&rig->seed, 20) : 0;
        rig->repeats = seed ? random_below(&rig->seed, 20) : 0;
        rig->reorders = seed ? random_below(&rig->seed, 20) : 0;
        rig->damages = seed ? random_below(&rig->seed, 10) : 0;
        rig_connect(rig, 0);
        rig_connect(rig, 1);
        struct model *models = run_work(rig);
        for (struct model *model = models; model < models + 4; model++) {
            check_queue(&model->from->sends, model->sends, DESCRIPTORS);
            check_queue(&model->to->receives, model->receives, model->messages);
            assert_memory_equal(model->to->region, model->region, REGION_SIZE);
        }
        if (!seed)
            assert_int_equal(rig_events(rig, 0, NV_WIRE_RETRANSMITTED), 0);
        for (int verdict = 0; verdict < NV_WIRE_TAKEN; verdict++)
            seen[verdict] += rig_frames(rig, 1, verdict);
        free(models);
        rig_destroy(rig);
    }
    assert_true(seen[NV_WIRE_BAD_CHECKSUM] && seen[NV_WIRE_MALFORMED] &&
                seen[NV_WIRE_OUT_OF_ORDER] && seen[NV_WIRE_DUPLICATE]);
    assert_int_equal(seen[NV_WIRE_PROTOCOL_ERROR], 0);
}

static void shorten(struct flight *flight, uint32_t size) {
    struct iphdr ip;
    uint8_t *bytes = malloc(size);
    assert_non_null(bytes);
    memcpy(bytes, flight->bytes, size);
    memcpy(&ip, bytes + ETHER_HDR_LEN, sizeof ip);
    ip.tot_len = htobe16((uint16_t)(size - ETHER_HDR_LEN));
    ip.check = 0;
    ip.check = htobe16((uint16_t)~nv_checksum_sum(&ip, sizeof ip));
    memcpy(bytes + ETHER_HDR_LEN, &ip, sizeof ip);
    nv_store_be16(bytes + ETHER_HDR_LEN + sizeof ip + offsetof(struct udphdr, len),
                  size - ETHER_HDR_LEN - sizeof ip);
    free(flight->bytes);
    flight->bytes = bytes;
    flight->size = size;
}

/* Changes a datagram's size or a byte of its header, and makes the checksums right again. */
static void falsify(struct rig *rig, struct flight *flight) {
    uint32_t size = flight->size - NV_WIRE_WRAPPING - NV_WIRE_CRC_SIZE;
    uint8_t *bytes = flight->bytes + NV_WIRE_WRAPPING;
    const uint32_t place = random_below(&rig->seed, nv_wire_header_size(bytes[1]));
    const uint32_t choice = random_below(&rig->seed, 60);
    if (choice == 0) {
        bytes[place] = (uint8_t)nv_random_next(&rig->seed);
    } else if (choice == 1) {
        bytes[place] += random_below(&rig->seed, 9) - 4;
    } else if (choice == 2) {
        size = size % 2 ? place : random_below(&rig->seed, size);
        shorten(flight, NV_WIRE_WRAPPING + size + NV_WIRE_CRC_SIZE);
        bytes = flight->bytes + NV_WIRE_WRAPPING;
    }
    nv_store_be32(bytes + size, nv_crc32c(bytes, size));
}

/* The rig asserts that each access stays inside a descriptor that is outstanding. */
static void a_faulty_peer_reaches_only_what_is_open_to_it(void **state __attribute__((unused))) {
    static const uint8_t zeros[REGION_SIZE];
    uint64_t refused = 0;
    for (uint64_t seed = 0; seed < seeds(60); seed++) {
        struct rig *rig = rig_create(seed, 576, 576);
        rig_connect(rig, 0);
        rig_connect(rig, 1);
        rig->sides[1].vis[0].rights = NETVM_VI_REMOTE_READ;
        rig->meddle = falsify;
        rig->loses = 3;
        for (int step = 0; step < 1200; step++) {
            struct nv_vi *vi = &rig->sides[step % 2].vis[step / 2 % 2];
            struct nv_vi_work work = random_work(&rig->seed);
            work.length %= 2000;
            if (vi->is_connected) {
                rig_post(rig, vi, work);
                rig_post(rig, vi, (struct nv_vi_work){.op = NETVM_VI_RECEIVE, .length = 1000});
            }
            rig_step(rig);
        }
        assert_int_equal(memcmp(rig->sides[1].vis[0].region, zeros, REGION_SIZE), 0);
        refused += rig_frames(rig, 1, NV_WIRE_PROTOCOL_ERROR);
        /* The endpoints still serve others. */
        rig->meddle = NULL;
        rig_connect(rig, 2);
        rig_destroy(rig);
    }
    assert_true(refused > 0);
}

static void the_crc_is_that_of_iscsi(void **state __attribute__((unused))) {
    uint8_t bytes[100];
    uint64_t seed = 0;
    assert_int_equal(nv_crc32c("123456789", 9), 0xe3069283);
    for (size_t size = 0; size < sizeof bytes; size++) {
        bytes[size] = (uint8_t)nv_random_next(&seed);
        assert_int_equal(nv_crc32c(bytes, size), nv_crc32c_by_table(bytes, size));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_is_done_once_and_in_order),
        cmocka_unit_test(a_faulty_peer_reaches_only_what_is_open_to_it),
        cmocka_unit_test(the_crc_is_that_of_iscsi),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
