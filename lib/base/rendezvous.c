#include "base/rendezvous.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    LONGEST_STEM = 40,
    BACKLOG = 64,
    PATIENCE_MILLISECONDS = 5000,
};

static const struct kind {
    const char *suffix, *adjective;
    int type;
} kinds[] = {
    [NV_FOR_CONTROL] = {".sock", "", SOCK_STREAM},
    [NV_FOR_APPLICATIONS] = {".vi", " for applications", SOCK_SEQPACKET},
};

static void find_folder(char path[PATH_MAX]) {
    const char *chosen = secure_getenv("NETVM_CONTROL_DIR");
    const char *session = secure_getenv("XDG_RUNTIME_DIR");
    if (chosen && *chosen)
        snprintf(path, PATH_MAX, "%s", chosen);
    else if (geteuid() == 0 && access("/run", W_OK) == 0)
        snprintf(path, PATH_MAX, "/run/netvm");
    else if (session && *session == '/' && access(session, W_OK) == 0)
        snprintf(path, PATH_MAX, "%s/netvm", session);
    else
        snprintf(path, PATH_MAX, "/tmp/netvm-%u", geteuid());
}

/* Root may look into another user's folder, as it must for a service that has a user of its own. */
static int open_folder(const char *path, bool creates, struct nv_error *error) {
    if (creates)
        mkdir(path, S_IRWXU);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (folder < 0 || fstat(folder, &status) != 0)
        nv_error_set(error, "%s: %s", path, strerror(errno));
    else if ((status.st_uid != geteuid() && (creates || geteuid() != 0)) ||
             (status.st_mode & (S_IRWXG | S_IRWXO)))
        nv_error_set(error, "%s: the folder has to be yours, and closed to all others (chmod 700)",
                     path);
    else
        return folder;
    if (folder >= 0)
        close(folder);
    return -1;
}

/* Through the open folder, which nobody can swap, and whose path may be too long for a socket's. */
static struct sockaddr_un address_in(int folder, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%.64s", folder, name);
    return address;
}

/* Returns a socket that does not block, or -1 with errno. */
static int dial(const struct kind *kind, int folder, const char *name) {
    struct sockaddr_un address = address_in(folder, name);
    int fd = socket(AF_UNIX, kind->type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* The backlog is full when many call at once, or while a reload compiles. */
static int dial_patiently(const struct kind *kind, int folder, const char *name) {
    int fd = dial(kind, folder, name);
    for (int waited = 0; fd < 0 && errno == EAGAIN && waited < PATIENCE_MILLISECONDS; waited++) {
        poll(NULL, 0, 1);
        fd = dial(kind, folder, name);
    }
    return fd;
}

static bool is_socket_name(const char *suffix, const struct dirent *entry) {
    size_t length = strlen(entry->d_name);
    return length > strlen(suffix) &&
           strcmp(entry->d_name + length - strlen(suffix), suffix) == 0 &&
           (entry->d_type == DT_SOCK || entry->d_type == DT_UNKNOWN);
}

/* Calls `visit` for each socket that has a listener, and removes those of crashed instances. */
static void each_live(const struct kind *kind, int folder,
                      void (*visit)(void *context, const char *name), void *context) {
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        bool fits = is_socket_name(kind->suffix, entries[i]);
        int fd = fits ? dial(kind, folder, entries[i]->d_name) : -1;
        if (fits && fd < 0 && errno == ECONNREFUSED)
            unlinkat(folder, entries[i]->d_name, 0);
        else if (fits && visit && (fd >= 0 || errno == EAGAIN))
            visit(context, entries[i]->d_name);
        if (fd >= 0)
            close(fd);
        free(entries[i]);
    }
    free(entries);
}

static void stem_of(const char *name, char stem[LONGEST_STEM + 1]) {
    snprintf(stem, LONGEST_STEM + 1, "%s", name);
    for (; *stem; stem++)
        *stem = (char)(isalnum((unsigned char)*stem) || *stem == '-' ? *stem : '_');
}

/* It gets its name only once it listens, so that nobody takes it for a dead one. */
static bool publish(struct nv_listener *listener, const struct kind *kind, mode_t mode) {
    char draft[sizeof listener->name + 1];
    snprintf(draft, sizeof draft, "%s~", listener->name);
    struct sockaddr_un address = address_in(listener->folder, draft);
    unlinkat(listener->folder, draft, 0);
    listener->fd = socket(AF_UNIX, kind->type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool is_published =
        listener->fd >= 0 && bind(listener->fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        fchmodat(listener->folder, draft, mode, 0) == 0 && listen(listener->fd, BACKLOG) == 0 &&
        linkat(listener->folder, draft, listener->folder, listener->name, 0) == 0;
    int cause = errno;
    unlinkat(listener->folder, draft, 0);
    errno = cause;
    return is_published;
}

bool nv_listen(struct nv_listener *listener, enum nv_audience audience, const char *instance_name,
               struct nv_error *error) {
    const struct kind *kind = &kinds[audience];
    char path[PATH_MAX];
    char stem[LONGEST_STEM + 1];
    find_folder(path);
    stem_of(instance_name, stem);
    *listener = (struct nv_listener){.fd = -1, .folder = open_folder(path, true, error)};
    if (listener->folder < 0)
        return false;
    each_live(kind, listener->folder, NULL, NULL);
    snprintf(listener->name, sizeof listener->name, "%s.%d%s", stem, getpid(), kind->suffix);
    if (publish(listener, kind, S_IRUSR | S_IWUSR))
        return true;
    nv_error_set(error, "%s/%s: %s", path, listener->name, strerror(errno));
    *listener->name = '\0';
    nv_stop_listening(listener);
    return false;
}

/* Opens the folder of a socket's path, and gives the name in it. */
static bool split(const char *path, struct nv_listener *place, struct nv_error *error) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    *place = (struct nv_listener){.fd = -1, .folder = -1};
    if (!*name || strlen(name) >= sizeof place->name)
        return nv_fail(error, "%s: a socket's name has 1 to %zu bytes", path,
                       sizeof place->name - 1);
    place->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (place->folder < 0)
        return nv_fail(error, "%s: %s", path, strerror(errno));
    memcpy(place->name, name, strlen(name));
    return true;
}

bool nv_listen_at(struct nv_listener *listener, const char *path, struct nv_error *error) {
    const struct kind *kind = &kinds[NV_FOR_APPLICATIONS];
    if (!split(path, listener, error))
        return false;
    struct stat status;
    if (fstatat(listener->folder, listener->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISSOCK(status.st_mode)) {
        int fd = dial(kind, listener->folder, listener->name);
        if (fd >= 0)
            close(fd);
        else if (errno == ECONNREFUSED)
            unlinkat(listener->folder, listener->name, 0);
    }
    if (publish(listener, kind, S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP))
        return true;
    nv_error_set(error, "%s: %s", path, strerror(errno));
    *listener->name = '\0';
    nv_stop_listening(listener);
    return false;
}

int nv_connect_at(const char *path, struct nv_error *error) {
    struct nv_listener place;
    if (!split(path, &place, error))
        return -1;
    int fd = dial_patiently(&kinds[NV_FOR_APPLICATIONS], place.folder, place.name);
    if (fd < 0)
        nv_error_set(error, "%s: %s", path, strerror(errno));
    else
        fcntl(fd, F_SETFL, 0);
    close(place.folder);
    return fd;
}

void nv_stop_listening(struct nv_listener *listener) {
    if (*listener->name)
        unlinkat(listener->folder, listener->name, 0);
    if (listener->fd >= 0)
        close(listener->fd);
    if (listener->folder >= 0)
        close(listener->folder);
    *listener = (struct nv_listener){.fd = -1, .folder = -1};
}

struct choice {
    char stem[LONGEST_STEM + 1];
    char named[NAME_MAX + 1], last[NAME_MAX + 1];
    unsigned matches, total;
    struct nv_error running;
};

static void consider(void *context, const char *name) {
    struct choice *choice = context;
    int stem_length = (int)strcspn(name, ".");
    const char *pid = name + stem_length + 1;
    int pid_length = (int)strcspn(pid, ".");
    nv_error_append(&choice->running, "%s'%.*s' (pid %.*s)",
                    choice->total++ ? ", " : "; running: ", stem_length, name, pid_length, pid);
    snprintf(choice->last, sizeof choice->last, "%s", name);
    size_t length = strlen(choice->stem);
    if ((length == (size_t)stem_length && strncmp(choice->stem, name, length) == 0) ||
        (length == (size_t)pid_length && strncmp(choice->stem, pid, length) == 0)) {
        choice->matches++;
        snprintf(choice->named, sizeof choice->named, "%s", name);
    }
}

int nv_connect(enum nv_audience audience, const char *wanted, struct nv_error *error) {
    const struct kind *kind = &kinds[audience];
    char path[PATH_MAX];
    find_folder(path);
    struct choice choice = {0};
    stem_of(wanted ? wanted : "default", choice.stem);
    int folder = open_folder(path, false, error);
    if (folder < 0 && access(path, F_OK) == 0)
        return -1;
    if (folder >= 0)
        each_live(kind, folder, consider, &choice);
    const char *name = choice.matches == 1            ? choice.named
                       : !wanted && choice.total == 1 ? choice.last
                                                      : NULL;
    int fd = name ? dial_patiently(kind, folder, name) : -1;
    if (name)
        nv_error_set(error, "%s/%s: %s", path, name, strerror(errno));
    else if (choice.matches || (!wanted && choice.total))
        nv_error_set(error, "several instances fit; give %sa name or a pid%s",
                     audience == NV_FOR_CONTROL ? "--name " : "", choice.running.message);
    else if (wanted && choice.total)
        nv_error_set(error, "no running netvm%s is named '%s'%s", kind->adjective, wanted,
                     choice.running.message);
    else
        nv_error_set(error, "no netvm has a socket%s in %s; is one running, and as this user?",
                     kind->adjective, path);
    if (folder >= 0)
        close(folder);
    if (fd >= 0)
        fcntl(fd, F_SETFL, 0);
    return fd;
}
