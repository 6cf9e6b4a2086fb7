#include "base/text.h"

#include "base/macros.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    LONGEST_COMPARED = 64
};

/* The length of the character at `text`, or 0 if it is not safe to show. */
static size_t printable_length(const unsigned char *text) {
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < smallest[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

void nv_text_escape(char *out, size_t size, const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    size_t used = 0;
    while (*at && used + sizeof "\\xNN" <= size) {
        size_t length = printable_length(at);
        if (length) {
            memcpy(out + used, at, length);
            used += length;
            at += length;
        } else {
            used += (size_t)snprintf(out + used, size - used, "\\x%02x", *at++);
        }
    }
    out[used] = '\0';
}

bool nv_text_is_printable(const char *text) {
    for (size_t length; *text; text += length) {
        length = printable_length((const unsigned char *)text);
        if (!length)
            return false;
    }
    return true;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, substitutions and swaps of neighbours each cost one. */
static size_t edit_distance(const char *a, const char *b) {
    size_t a_length = strlen(a);
    size_t b_length = strlen(b);
    if (a_length > LONGEST_COMPARED || b_length > LONGEST_COMPARED)
        return SIZE_MAX;
    uint8_t cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (!i || !j) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = NV_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = NV_MIN(best, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = NV_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

/* Other tools' words for ours. By spelling alone, ipv4 would lead to ipv6. */
static bool is_synonym(const char *wanted, const char *candidate) {
    static const char *const pairs[][2] = {
        {"ipv4", "ip"},       {"ip4", "ip"},          {"ip6", "ipv6"},       {"eth", "ethernet"},
        {"source", "src"},    {"destination", "dst"}, {"protocol", "proto"}, {"srcport", "sport"},
        {"dstport", "dport"}, {"ether", "ethernet"},  {"accept", "allow"},   {"permit", "allow"},
        {"drop", "deny"},     {"gateway", "via"},     {"nat", "nat44"}};
    for (size_t i = 0; i < NV_COUNT(pairs); i++)
        if (strcasecmp(pairs[i][0], wanted) == 0 && strcmp(pairs[i][1], candidate) == 0)
            return true;
    return false;
}

void nv_suggestion_offer(struct nv_suggestion *suggestion, const char *candidate) {
    const char *wanted = suggestion->wanted;
    size_t distance = is_synonym(wanted, candidate) ? 0 : edit_distance(wanted, candidate);
    /* Two changes make a word of two letters out of too many others. */
    size_t tolerated = strlen(candidate) <= 2 ? 1 : 1 + strlen(wanted) / 4;
    if (distance <= tolerated && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

bool nv_suggestion_report(const struct nv_suggestion *suggestion, struct nv_error *error) {
    if (suggestion->best)
        nv_error_append(error, "; did you mean '%s'?", suggestion->best);
    return suggestion->best != NULL;
}

bool nv_suggest_from(struct nv_error *error, const char *wanted, const char *const *names) {
    struct nv_suggestion suggestion = {.wanted = wanted};
    for (size_t i = 0; names[i]; i++)
        nv_suggestion_offer(&suggestion, names[i]);
    if (!nv_suggestion_report(&suggestion, error))
        for (size_t i = 0; names[i]; i++)
            nv_error_append(error, "%s%s", i ? ", " : "; the choices are ", names[i]);
    return false;
}

int nv_find_keyword(const char *const *names, const char *name) {
    for (int i = 0; names[i]; i++)
        if (strcasecmp(names[i], name) == 0)
            return i;
    return -1;
}
