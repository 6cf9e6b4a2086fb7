#include "base/log.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void nv_log(const char *format, ...) {
    char line[4096];
    char shown[4 * sizeof line];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    nv_text_escape(shown, sizeof shown, line);
    fprintf(stderr, "%s\n", shown);
}
