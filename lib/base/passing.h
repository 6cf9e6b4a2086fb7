/* Messages on a UNIX socket that carry a descriptor, from or to a process that is not trusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* As send(), without SIGPIPE. `fd` may be -1. */
ssize_t nv_send_with(int socket, const void *bytes, size_t size, int fd);

/* Returns the message's full size. `*fd` is its first descriptor, or -1; others are closed. */
ssize_t nv_receive_with(int socket, void *bytes, size_t size, int *fd);

/* Never waits, as close() does for a socket that lingers, or one in which that is queued. */
void nv_close_warily(int fd);

/* Whether so many are still closing, each on a thread, that no more should be received. */
bool nv_is_busy_closing(void);
