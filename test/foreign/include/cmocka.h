/* The one macro of cmocka that the harness uses, so that the runner needs only a C library. */
#pragma once

#include <err.h>

#define fail_msg(...) errx(1, __VA_ARGS__)
