/* Messages for people, on stderr. Any thread may call these, but not once a packet. */
#pragma once

#include "base/error.h"

/* Prints one line. Control characters and invalid UTF-8 are shown as \xNN. */
void nv_log(const char *format, ...) NV_PRINTF(1);

#define nv_warn(...) nv_log("warning: " __VA_ARGS__)
