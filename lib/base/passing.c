#include "base/passing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* The kernel's limit. It would close any that had no room, and wait for them. */
    MOST_DESCRIPTORS = 253,
    MOST_CLOSERS = 512,
};

static atomic_uint closers;

ssize_t nv_send_with(int socket, const void *bytes, size_t size, int fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec part = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof fd);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t nv_receive_with(int socket, void *bytes, size_t size, int *fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MOST_DESCRIPTORS * sizeof *fd)];
    struct iovec part = {bytes, size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC));
    const struct cmsghdr *header = received < 0 ? NULL : CMSG_FIRSTHDR(&message);
    size_t count = header && header->cmsg_type == SCM_RIGHTS
                       ? (header->cmsg_len - CMSG_LEN(0)) / sizeof *fd
                       : 0;
    for (*fd = -1; count--;) {
        nv_close_warily(*fd);
        memcpy(fd, CMSG_DATA(header) + count * sizeof *fd, sizeof *fd);
    }
    return received;
}

static void *close_slowly(void *fd) {
    close((int)(intptr_t)fd);
    closers--;
    return NULL;
}

void nv_close_warily(int fd) {
    if (fd < 0)
        return;
    pthread_t thread;
    void *argument = (void *)(intptr_t)fd; /* NOLINT(performance-no-int-to-ptr) */
    bool is_memory = fcntl(fd, F_GET_SEALS) >= 0;
    closers++;
    if (is_memory || pthread_create(&thread, NULL, close_slowly, argument) != 0)
        close_slowly(argument);
    else
        pthread_detach(thread);
}

bool nv_is_busy_closing(void) {
    return closers > MOST_CLOSERS;
}
