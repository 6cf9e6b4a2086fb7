#include "control/server.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/rendezvous.h"
#include "vi/agent.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_CLIENTS = 32,
    READ_SIZE = 1 << 16,
    STREAM_POLL_MILLISECONDS = 5,
};

struct client {
    int fd; /* -1 for a free place */
    nv_buffer in, out;
    uint32_t sent;
    struct nv_stream *stream;
    bool has_said_all; /* so it is closed once its answers have gone */
    double last_heard;
};

struct nv_server {
    struct nv_instance *instance;
    struct nv_listener listener;
    struct client clients[MAX_CLIENTS];
};

static void carry_streams(void *context, bool is_over) {
    struct nv_server *server = context;
    for (int i = 0; i < MAX_CLIENTS; i++) {
        struct nv_stream *stream = server->clients[i].stream;
        struct nv_error error;
        if (stream &&
            !(is_over && (!stream->resume || stream->resume(stream, server->instance, &error))))
            stream->pause(stream);
    }
}

struct nv_server *nv_server_create(struct nv_instance *instance, const char *name) {
    struct nv_server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    server->instance = instance;
    instance->on_switch = carry_streams;
    instance->context = server;
    for (int i = 0; i < MAX_CLIENTS; i++)
        server->clients[i].fd = -1;
    struct nv_error error;
    if (!nv_listen(&server->listener, NV_FOR_CONTROL, name, &error))
        nv_warn("netvm ctl cannot reach this run: %s", error.message);
    return server;
}

static void end_stream(struct client *client) {
    if (client->stream)
        client->stream->close(client->stream);
    client->stream = NULL;
}

static void dismiss(struct client *client) {
    end_stream(client);
    if (client->fd >= 0)
        close(client->fd);
    nv_buffer_free(&client->in);
    nv_buffer_free(&client->out);
    *client = (struct client){.fd = -1};
}

/* With every place taken, the client that has been silent longest makes room. */
static void admit(struct nv_server *server) {
    int fd = accept4(server->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        (peer.uid != geteuid() && peer.uid != 0)) {
        close(fd);
        return;
    }
    struct client *place = server->clients;
    for (struct client *client = place; client < server->clients + MAX_CLIENTS; client++)
        if (!client->stream > !place->stream ||
            (!client->stream == !place->stream && client->last_heard < place->last_heard))
            place = client;
    dismiss(place);
    *place = (struct client){.fd = fd, .last_heard = nv_monotonic_seconds()};
}

static bool has_output(const struct client *client) {
    return client->sent < client->out.count;
}

/* The length of the next whole request, with its line end, or 0. */
static size_t next_request(const struct client *client) {
    const char *end = client->in.count ? memchr(client->in.items, '\n', client->in.count) : NULL;
    if (has_output(client) || client->stream)
        return 0;
    return end ? (size_t)(end - client->in.items) + 1 : client->has_said_all ? client->in.count : 0;
}

static bool listen_to(struct client *client) {
    char bytes[READ_SIZE];
    ssize_t size = recv(client->fd, bytes, sizeof bytes, 0);
    if (size > 0) {
        nv_buffer_append(&client->in, bytes, (size_t)size);
        client->last_heard = nv_monotonic_seconds();
    }
    client->has_said_all |= size == 0 || client->in.count > NV_MAX_REQUEST;
    return !client->in.failed && (size >= 0 || errno == EAGAIN || errno == EINTR);
}

static int append_text(const char *text, size_t size, void *out) {
    nv_buffer_append(out, text, size);
    return 0;
}

void nv_append_line(nv_buffer *out, json_t *value) {
    out->failed |= !value || json_dump_callback(value, append_text, out,
                                                JSON_COMPACT | JSON_REAL_PRECISION(9)) != 0;
    nv_buffer_append(out, "\n", 1);
    json_decref(value);
}

static bool answer(struct nv_server *server, struct client *client, size_t size) {
    struct nv_request request = {.instance = server->instance};
    json_t *reply = nv_answer_request(&request, client->in.items, size);
    client->stream = request.stream;
    client->in.count -= (uint32_t)size;
    memmove(client->in.items, client->in.items + size, client->in.count);
    nv_append_line(&client->out, reply);
    return !client->out.failed;
}

static bool speak_to(struct client *client) {
    if (client->stream && !has_output(client) &&
        !client->stream->fill(client->stream, &client->out)) {
        end_stream(client);
        client->in.count = 0;
        client->has_said_all = true;
    }
    if (!has_output(client) || client->out.failed)
        return !client->out.failed;
    ssize_t size = send(client->fd, client->out.items + client->sent,
                        client->out.count - client->sent, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN || errno == EINTR;
    client->last_heard = nv_monotonic_seconds();
    client->sent += (uint32_t)size;
    if (!has_output(client))
        client->sent = client->out.count = 0;
    return true;
}

/* One request at a time, so that a client that does not read holds just one answer. */
static void serve(struct nv_server *server, struct client *client, short events) {
    bool is_sound = !(events & POLLIN) || listen_to(client);
    size_t size = next_request(client);
    is_sound = is_sound && (!size || answer(server, client, size)) && speak_to(client);
    bool is_done =
        client->has_said_all && !client->stream && !client->in.count && !has_output(client);
    if (!is_sound || is_done || (client->stream && (events & (POLLHUP | POLLERR))))
        dismiss(client);
}

void nv_server_poll(struct nv_server *server, int wake_fd, double seconds) {
    struct nv_vi_agent *agent = nv_pipeline_agent(server->instance->pipeline);
    struct pollfd watched[MAX_CLIENTS + 3] = {[MAX_CLIENTS] = {server->listener.fd, POLLIN, 0},
                                              {wake_fd, POLLIN, 0},
                                              {agent ? nv_vi_agent_fd(agent) : -1, POLLIN, 0}};
    if (agent) {
        double patience = nv_vi_agent_serve(agent);
        seconds = NV_MIN(seconds, patience);
    }
    int milliseconds = (int)(1000 * seconds) + 1;
    for (int i = 0; i < MAX_CLIENTS; i++) {
        const struct client *client = &server->clients[i];
        bool is_heard = !client->has_said_all && !client->stream && !next_request(client);
        watched[i] = (struct pollfd){client->fd,
                                     (short)(has_output(client) ? POLLOUT
                                             : is_heard         ? POLLIN
                                                                : 0),
                                     0};
        milliseconds = next_request(client) ? 0
                       : client->stream     ? NV_MIN(milliseconds, STREAM_POLL_MILLISECONDS)
                                            : milliseconds;
    }
    if (poll(watched, NV_COUNT(watched), milliseconds) < 0)
        return;
    for (int i = 0; i < MAX_CLIENTS; i++)
        if (server->clients[i].fd >= 0)
            serve(server, &server->clients[i], watched[i].revents);
    if (watched[MAX_CLIENTS].revents)
        admit(server);
}

void nv_server_destroy(struct nv_server *server) {
    if (!server)
        return;
    nv_stop_listening(&server->listener);
    carry_streams(server, false);
    server->instance->on_switch = NULL;
    for (int i = 0; i < MAX_CLIENTS; i++) {
        if (server->clients[i].fd >= 0)
            speak_to(&server->clients[i]);
        dismiss(&server->clients[i]);
    }
    free(server);
}
