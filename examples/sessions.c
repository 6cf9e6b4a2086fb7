/*
 * Prints the sessions of a capture, by pulling them from configs/sessions.json.
 *
 *     cc sessions.c $(pkg-config --cflags --libs netvm) -o sessions
 *     ./sessions configs/sessions.json < in.pcap
 */
#include <arpa/inet.h>
#include <netvm.h>
#include <stdio.h>

struct session {
    struct in_addr source, destination;
    uint16_t source_port, destination_port;
    uint32_t protocol, packets, bytes;
};

static void print(const struct session *session) {
    char source[INET_ADDRSTRLEN];
    char destination[INET_ADDRSTRLEN];
    printf("%s %s:%u %s:%u %u packets %u bytes\n",
           ntohl(session->protocol) == IPPROTO_TCP ? "tcp" : "udp",
           inet_ntop(AF_INET, &session->source, source, sizeof source), ntohs(session->source_port),
           inet_ntop(AF_INET, &session->destination, destination, sizeof destination),
           ntohs(session->destination_port), ntohl(session->packets), ntohl(session->bytes));
}

static bool report(struct netvm *pipeline, const char *config) {
    if (netvm_load(pipeline, config) < 0 || netvm_start(pipeline, 0, NULL) < 0 ||
        netvm_wait(pipeline, -1) < 0)
        return false;
    struct session session;
    int length;
    while ((length = netvm_read(pipeline, "app", &session, sizeof session, 0)) >= 0)
        print(&session);
    return length == NETVM_AGAIN && netvm_stop(pipeline) == 0;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s CONFIG.json < CAPTURE\n", argv[0]);
        return 2;
    }
    struct netvm *pipeline = netvm_create();
    bool reported = report(pipeline, argv[1]);
    if (!reported)
        fprintf(stderr, "%s\n", netvm_error());
    netvm_destroy(pipeline);
    return !reported;
}
