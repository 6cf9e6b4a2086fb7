#include "base/file.h"
#include "fuzz.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct span next_part(struct span *input) {
    static const char separator[] = "\n%%\n";
    const char *end = memmem(input->bytes, input->size, separator, strlen(separator));
    struct span part = {input->bytes, end ? (size_t)(end - input->bytes) : input->size};
    size_t used = part.size + (end ? strlen(separator) : 0);
    *input = (struct span){input->bytes + used, input->size - used};
    return part;
}

void take_bytes(struct span *input, void *bytes, size_t size) {
    size_t taken = NV_MIN(size, input->size);
    memcpy(memset(bytes, 0, size), input->bytes, taken);
    *input = (struct span){input->bytes + taken, input->size - taken};
}

uint8_t take_byte(struct span *input) {
    uint8_t byte;
    take_bytes(input, &byte, 1);
    return byte;
}

void put_file(const char *name, struct span contents) {
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(fd >= 0 && !nv_write_all(fd, contents.bytes, contents.size), "cannot write %s", name);
    close(fd);
}

json_t *json_of(struct span text) {
    return json_loadb(text.bytes, text.size, 0, NULL);
}

void check_refusal(const struct nv_error *error) {
    require(*error->message, "a refusal has no message");
}

/* To standard output, since the fuzzer closes standard error to silence warnings. */
void report_fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("fault: ");
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    abort();
}
