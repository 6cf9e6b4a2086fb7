/*
 * Sends its arguments through a NetPE written in C, and prints what the callback gets.
 *
 *     cc shout.c $(pkg-config --cflags --libs netvm) -o shout
 *     ./shout any data will do
 */
#include <ctype.h>
#include <netvm.h>
#include <stdio.h>
#include <string.h>

static int to_upper_case(void *user, struct netvm_packet *packet, unsigned input) {
    (void)user;
    (void)input;
    uint8_t *bytes;
    for (uint32_t offset = 0, size; (bytes = netvm_packet_bytes(packet, offset, &size));
         offset += size)
        for (uint32_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)toupper(bytes[i]);
    return netvm_packet_length(packet) ? 0 : NETVM_DROP;
}

static void print(void *stream, const struct netvm_header *header, const uint8_t *bytes) {
    fprintf(stream, "%.*s\n", (int)header->caplen, (const char *)bytes);
}

static bool shout(struct netvm *pipeline, char **words) {
    const struct netvm_native upper = {.inputs = (const char *const[]){"in", NULL},
                                       .outputs = (const char *const[]){"out", NULL},
                                       .handle = to_upper_case};
    if (netvm_add_port(pipeline, "app", "{\"socket\": {}}") < 0 ||
        netvm_add_native(pipeline, "upper", &upper, 0) < 0 ||
        netvm_link(pipeline, "app <-> upper") < 0 ||
        netvm_on_packet(pipeline, "app", print, stdout) < 0 || netvm_start(pipeline, 0, NULL) < 0)
        return false;
    while (*words) {
        int result = netvm_inject(pipeline, "app", *words, strlen(*words));
        if (result == NETVM_FAILED)
            return false;
        words += result != NETVM_AGAIN;
    }
    return netvm_stop(pipeline) == 0;
}

int main(int argc, char **argv) {
    (void)argc;
    struct netvm *pipeline = netvm_create();
    bool shouted = shout(pipeline, argv + 1);
    if (!shouted)
        fprintf(stderr, "%s\n", netvm_error());
    netvm_destroy(pipeline);
    return !shouted;
}
