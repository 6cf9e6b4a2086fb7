#include "literals.h"

#include <ctype.h>

void random_text(char *text, uint32_t size) {
    for (uint32_t i = 0; i < size; i++)
        text[i] = "aaAb.\n\0\xe9"[random_below(8)];
}

struct literal random_literal(void) {
    struct literal literal = {
        .size = 1 + random_below(5), .nocase = random_below(2), .id = random_word()};
    random_text(literal.bytes, literal.size);
    return literal;
}

static bool ends_at(const struct literal *literal, const char *text, uint32_t end) {
    if (end < literal->size)
        return false;
    for (uint32_t i = 0; i < literal->size; i++) {
        uint8_t wanted = literal->bytes[i];
        uint8_t found = text[end - literal->size + i];
        if (literal->nocase ? tolower(wanted) != tolower(found) : wanted != found)
            return false;
    }
    return true;
}

literal_matches find_literals(const struct literal *literals, uint32_t count, const char *text,
                              uint32_t start, uint32_t end) {
    literal_matches matches = {0};
    for (uint32_t at = start + 1; at <= end; at++)
        for (uint32_t i = 0; i < count; i++)
            if (ends_at(&literals[i], text, at))
                nv_push(&matches, (struct literal_match){literals[i].id, at});
    return matches;
}
