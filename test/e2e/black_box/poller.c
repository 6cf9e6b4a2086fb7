/*
 * A stand-in for a vendor's function. It spends a share of its time in work(), and the rest in
 * idle() or asleep. The share is a double in the file that its first argument names.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPIN_FUNCTION(name)                                                                        \
    __attribute__((noinline, aligned(64))) static void name(int turns) {                           \
        for (unsigned long long value = 3; turns > 0; turns--)                                     \
            __asm__ volatile("" : "=r"(value) : "0"(value * value * value));                       \
    }

SPIN_FUNCTION(idle)
SPIN_FUNCTION(work)
SPIN_FUNCTION(other_work)

int main(int argc, char **argv) {
    const int turns = 10000;
    const volatile double *share = mmap(NULL, 8, PROT_READ, MAP_SHARED, open(argv[1], O_RDONLY), 0);
    const char *mode = argc > 2 ? argv[2] : "";
    alarm(120);
    puts("running");
    fflush(stdout);
    for (;;) {
        int busy = (int)(*share * turns);
        (strcmp(mode, "other") == 0 ? other_work : work)(busy);
        if (strcmp(mode, "sleep") == 0)
            usleep(5000); /* a wake-up can cost 50 us on a virtual machine */
        else
            idle(turns - busy);
    }
}
