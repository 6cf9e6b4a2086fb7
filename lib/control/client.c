#include "control/client.h"

#include "base/file.h"
#include "base/rendezvous.h"
#include "base/text.h"
#include "control/server.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static bool send_request(int fd, json_t *request, struct nv_error *error) {
    char *text = json_object_set_new(request, "version", json_integer(NV_CONTROL_VERSION)) == 0
                     ? json_dumps(request, JSON_COMPACT)
                     : NULL;
    if (!text)
        return nv_fail(error, "an argument is not valid UTF-8");
    size_t length = strlen(text);
    text[length] = '\n';
    int cause = length < NV_MAX_REQUEST ? nv_write_all(fd, text, length + 1) : EMSGSIZE;
    free(text);
    return !cause || nv_fail(error, "cannot send the request: %s", strerror(cause));
}

static json_t *read_result(FILE *connection, struct nv_error *error) {
    char *line = NULL;
    size_t room = 0;
    ssize_t size = getline(&line, &room, connection);
    json_t *reply = size > 0 ? json_loadb(line, (size_t)size, 0, NULL) : NULL;
    free(line);
    json_t *result = json_incref(json_object_get(reply, "result"));
    const char *cause = json_string_value(json_object_get(reply, "error"));
    const char *excerpt = json_string_value(json_object_get(reply, "excerpt"));
    nv_error_set(error, "%s", cause ? cause : "the instance ended before it answered");
    if (excerpt && nv_text_is_printable(excerpt)) {
        snprintf(error->excerpt, sizeof error->excerpt, "%s", excerpt);
        error->caret = (unsigned char)json_integer_value(json_object_get(reply, "caret"));
    }
    json_decref(reply);
    return result;
}

json_t *nv_ask(const char *name, json_t *request, FILE **rest, struct nv_error *error) {
    int fd = nv_connect(NV_FOR_CONTROL, name, error);
    FILE *connection = fd >= 0 && send_request(fd, request, error) ? fdopen(fd, "r") : NULL;
    json_t *result = connection ? read_result(connection, error) : NULL;
    json_decref(request);
    if (result && rest)
        *rest = connection;
    else if (connection)
        fclose(connection);
    else if (fd >= 0)
        close(fd);
    return result;
}
