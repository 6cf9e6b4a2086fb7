/* The formats of bpf_trace_printk(). */
#include "interp/pointers.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST_LINE = 1024,
    LONGEST_STRING = 256,
    MOST_WIDTH_DIGITS = 3,
};

struct line {
    struct nv_machine *machine;
    const struct ir_insn *insn;
    char text[LONGEST_LINE];
    uint32_t size;
};

static void append(struct line *line, const char *text, size_t size) {
    size = NV_MIN(size, sizeof line->text - line->size);
    memcpy(line->text + line->size, text, size);
    line->size += (uint32_t)size;
}

/* As in Linux, what cannot be read counts as zeros. */
static void fetch(const struct line *line, uint64_t address, void *out, uint32_t size) {
    struct nv_range range = nv_argument_range(line->insn, address, size);
    if (nv_range_is_valid(line->machine, range))
        memcpy(out, nv_range_read(line->machine, line->insn, range, 1), size);
    else
        memset(out, 0, size);
}

static void fetch_string(const struct line *line, uint64_t address, char text[LONGEST_STRING]) {
    for (uint32_t i = 0; i < LONGEST_STRING - 1 && (!i || text[i - 1]); i++)
        fetch(line, address + i, &text[i], 1);
    text[LONGEST_STRING - 1] = '\0';
}

/* What follows %p, which it returns the end of. */
static const char *spell_pointer(const struct line *line, const char *format, uint64_t address,
                                 char text[LONGEST_STRING]) {
    uint8_t bytes[16];
    if ((*format != 'I' && *format != 'i') || (format[1] != '4' && format[1] != '6')) {
        snprintf(text, LONGEST_STRING, "%016llx", (unsigned long long)address);
        return format + (*format == 'x' || *format == 'K');
    }
    fetch(line, address, bytes, format[1] == '4' ? 4 : sizeof bytes);
    inet_ntop(format[1] == '4' ? AF_INET : AF_INET6, bytes, text, LONGEST_STRING);
    return format + 2;
}

/* Appends the conversion after a %, and returns its end; NULL if it is not valid. */
static const char *convert(struct line *line, const char *format, uint64_t value) {
    size_t flags = strspn(format, "0+- ");
    size_t digits = strspn(format + flags, "0123456789");
    size_t longs = strspn(format + flags + digits, "l");
    const char *end = format + flags + digits + longs;
    char letter = *end++;
    if (flags > 4 || digits > MOST_WIDTH_DIGITS || longs > 2 || !letter ||
        !strchr(longs ? "diuxX" : "diuxXcsp", letter))
        return NULL;
    char pattern[16];
    char piece[LONGEST_LINE];
    bool is_number = strchr("diuxX", letter);
    snprintf(pattern, sizeof pattern, "%%%.*s%s%c", (int)(flags + digits), format,
             is_number ? "ll" : "", is_number ? letter : 's');
    if (is_number) {
        if (!longs)
            value = strchr("di", letter) ? (uint64_t)(int32_t)value : (uint32_t)value;
        snprintf(piece, sizeof piece, pattern, (unsigned long long)value);
    } else {
        char text[LONGEST_STRING] = {(char)value};
        if (letter == 's')
            fetch_string(line, value, text);
        else if (letter == 'p')
            end = spell_pointer(line, end, value, text);
        snprintf(piece, sizeof piece, pattern, text);
    }
    append(line, piece, strlen(piece));
    return end;
}

int64_t nv_interp_print(struct nv_machine *machine, const struct ir_insn *insn, const char *format,
                        uint32_t size, const uint64_t *values, uint32_t count) {
    if (!memchr(format, '\0', NV_MIN(size, LONGEST_LINE)))
        return -EINVAL;
    struct line line = {machine, insn, .size = 0};
    for (uint32_t used = 0; format && *format;) {
        if (*format != '%' || format[1] == '%') {
            append(&line, format, 1);
            format += 1 + (*format == '%');
        } else {
            format = used < count ? convert(&line, format + 1, values[used++]) : NULL;
        }
    }
    if (!format)
        return -EINVAL;
    if (machine->host->print)
        machine->host->print(machine, line.text,
                             line.size - (line.size && line.text[line.size - 1] == '\n'));
    return line.size;
}
