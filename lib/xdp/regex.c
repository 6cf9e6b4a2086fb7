#include "xdp/regex.h"

#include "base/macros.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 256,
    DEEPEST_GROUP = 64,
    NOT_ONE_BYTE = -1,
    UNBOUNDED = -1,
};

struct reader {
    xdp_nodes *nodes;
    const char *at;
    bool ignores_case;
    uint32_t depth;
    const char *last_end; /* the latest `$` */
    const char *unknown;  /* the first construct that is not supported */
    bool is_too_large, is_too_deep;
};

/* `last` is a node whose `next` is still to be set. */
struct piece {
    uint32_t first, last;
};

static bool has_failed(const struct reader *reader) {
    return reader->unknown || reader->is_too_large || reader->is_too_deep;
}

static void give_up(struct reader *reader, const char *construct) {
    reader->unknown = has_failed(reader) ? reader->unknown : construct;
}

/* After a failure it gives node 0, which nothing reaches. */
static struct piece add(struct reader *reader, struct xdp_node node) {
    reader->is_too_large |= reader->nodes->count >= XDP_MOST_NODES || !nv_push(reader->nodes, node);
    uint32_t number = reader->is_too_large ? 0 : reader->nodes->count - 1;
    return (struct piece){number, number};
}

static struct piece empty(struct reader *reader) {
    return add(reader, (struct xdp_node){0});
}

static struct piece join(struct reader *reader, struct piece a, struct piece b) {
    reader->nodes->items[a.last].next = b.first;
    return (struct piece){a.first, b.last};
}

static struct piece either(struct reader *reader, struct piece a, struct piece b) {
    struct piece end = empty(reader);
    join(reader, b, end);
    return join(reader, join(reader, add(reader, (struct xdp_node){.other = b.first}), a), end);
}

static struct piece any_number_of(struct reader *reader, struct piece body) {
    struct piece fork = add(reader, (struct xdp_node){.other = body.first});
    join(reader, body, fork);
    return fork;
}

static void include(struct xdp_byte_set *set, unsigned byte) {
    set->bits[byte / 64] |= 1ULL << byte % 64;
}

static bool is_of_class(char letter, unsigned byte) {
    bool is_in = byte < 128 && (tolower(letter) == 'd'   ? isdigit((int)byte)
                                : tolower(letter) == 's' ? isspace((int)byte)
                                                         : isalnum((int)byte) || byte == '_');
    return is_in == (islower(letter) != 0);
}

/* Reads a byte or an escape into the set. Gives the byte, if it was only one. */
static int read_member(struct reader *reader, struct xdp_byte_set *set) {
    static const char letters[] = "aefnrt";
    static const char controls[] = "\a\033\f\n\r\t";
    const char *start = reader->at++;
    uint32_t byte = (unsigned char)*start;
    if (byte == '\\') {
        byte = (unsigned char)*reader->at++;
        if (strchr("dDsSwW", (int)byte)) {
            for (unsigned other = 0; other < BYTES; other++)
                if (is_of_class((char)byte, other))
                    include(set, other);
            return NOT_ONE_BYTE;
        }
        if (byte == 'x' && isxdigit((unsigned char)start[2]) && isxdigit((unsigned char)start[3])) {
            byte = strtoul((char[]){start[2], start[3], 0}, NULL, 16);
            reader->at += 2;
        } else if (strchr(letters, (int)byte)) {
            byte = (unsigned char)controls[strchr(letters, (int)byte) - letters];
        } else if (isalnum((int)byte)) {
            give_up(reader, start);
        }
    }
    include(set, byte);
    return (int)byte;
}

static void read_class(struct reader *reader, struct xdp_byte_set *set) {
    do {
        if (reader->at[0] == '[' && strchr(":.=", reader->at[1]))
            give_up(reader, reader->at);
        int low = read_member(reader, set);
        if (low == NOT_ONE_BYTE || reader->at[0] != '-' || reader->at[1] == ']')
            continue;
        reader->at++;
        int high = read_member(reader, set);
        if (high == NOT_ONE_BYTE)
            include(set, '-');
        for (int byte = low; byte <= high; byte++)
            include(set, byte);
    } while (*reader->at != ']' && !has_failed(reader));
    reader->at++;
}

static bool take(struct reader *reader, const char *text) {
    bool is_next = strncmp(reader->at, text, strlen(text)) == 0;
    reader->at += is_next ? strlen(text) : 0;
    return is_next;
}

static struct piece read_bytes(struct reader *reader) {
    struct xdp_node node = {.kind = XDP_NODE_BYTE};
    bool is_negated = take(reader, "[^");
    if (is_negated || take(reader, "["))
        read_class(reader, &node.bytes);
    else if ((is_negated = take(reader, ".")))
        include(&node.bytes, '\n');
    else
        read_member(reader, &node.bytes);
    for (int letter = 'a'; reader->ignores_case && letter <= 'z'; letter++) {
        if (xdp_has_byte(&node.bytes, letter) || xdp_has_byte(&node.bytes, toupper(letter))) {
            include(&node.bytes, letter);
            include(&node.bytes, toupper(letter));
        }
    }
    for (size_t i = 0; is_negated && i < NV_COUNT(node.bytes.bits); i++)
        node.bytes.bits[i] = ~node.bytes.bits[i];
    return add(reader, node);
}

/* It also matches before a last newline, which is taken here, so nothing else may want it. */
static struct piece read_end(struct reader *reader) {
    reader->last_end = reader->at - 1;
    struct xdp_node newline = {.kind = XDP_NODE_BYTE};
    include(&newline.bytes, '\n');
    struct piece taken = add(reader, newline);
    struct piece perhaps = either(reader, taken, empty(reader));
    return join(reader, perhaps, add(reader, (struct xdp_node){.kind = XDP_NODE_END}));
}

static struct piece read_choices(struct reader *reader);

static struct piece read_atom(struct reader *reader) {
    if (take(reader, "^"))
        return add(reader, (struct xdp_node){.kind = XDP_NODE_START});
    if (take(reader, "$"))
        return read_end(reader);
    if (!take(reader, "(?:") && !take(reader, "("))
        return read_bytes(reader);
    if (strchr("?*", *reader->at))
        give_up(reader, reader->at - 1);
    reader->is_too_deep |= ++reader->depth > DEEPEST_GROUP;
    struct piece group = read_choices(reader);
    reader->depth--;
    take(reader, ")");
    return group;
}

/* A brace that starts no count stands for itself. */
static bool read_counts(struct reader *reader, long *least, long *most) {
    char mark = *reader->at;
    if (mark == '?' || mark == '*' || mark == '+') {
        *least = mark == '+';
        *most = mark == '?' ? 1 : UNBOUNDED;
        reader->at++;
        return true;
    }
    if (mark != '{' || !isdigit((unsigned char)reader->at[1]))
        return false;
    char *end;
    *least = *most = strtol(reader->at + 1, &end, 10);
    if (*end == ',')
        *most = isdigit((unsigned char)*++end) ? strtol(end, &end, 10) : UNBOUNDED;
    reader->at = *end == '}' ? end + 1 : reader->at;
    return *end == '}';
}

/* Each further copy of the atom is made by reading it again. */
static struct piece read_repeat(struct reader *reader) {
    const char *start = reader->at;
    struct piece atom = read_atom(reader);
    long least;
    long most;
    if (reader->last_end && reader->last_end >= start && !has_failed(reader) &&
        !strchr("|)", *reader->at))
        give_up(reader, reader->last_end);
    if (has_failed(reader) || !read_counts(reader, &least, &most))
        return atom;
    take(reader, "?");
    const char *end = reader->at;
    if (read_counts(reader, &(long){0}, &(long){0}))
        give_up(reader, end);
    struct piece whole = empty(reader);
    long copies = most == UNBOUNDED ? least + 1 : most;
    for (long copy = 0; copy < copies && !has_failed(reader); copy++) {
        reader->at = start;
        atom = copy ? read_atom(reader) : atom;
        if (copy >= least)
            atom = most == UNBOUNDED ? any_number_of(reader, atom)
                                     : either(reader, atom, empty(reader));
        whole = join(reader, whole, atom);
    }
    reader->at = end;
    return whole;
}

static struct piece read_sequence(struct reader *reader) {
    struct piece sequence = empty(reader);
    while (!has_failed(reader) && !strchr("|)", *reader->at))
        sequence = join(reader, sequence, read_repeat(reader));
    return sequence;
}

static struct piece read_choices(struct reader *reader) {
    struct piece choices = read_sequence(reader);
    while (!has_failed(reader) && take(reader, "|"))
        choices = either(reader, choices, read_sequence(reader));
    return choices;
}

uint32_t xdp_add_regex(xdp_nodes *nodes, const char *text, bool ignores_case, uint32_t pattern,
                       struct nv_error *error) {
    struct reader reader = {nodes, text, .ignores_case = ignores_case};
    if (!nodes->count && !nv_push(nodes, (struct xdp_node){0}))
        return nv_fail(error, "get memory for the patterns");
    struct piece whole = read_choices(&reader);
    join(&reader, whole, add(&reader, (struct xdp_node){XDP_NODE_MATCH, .pattern = pattern}));
    if (reader.unknown)
        return nv_fail(error, "match \"%.*s\" in the pattern \"%.100s\"",
                       *reader.unknown == '$' ? 1 : 2, reader.unknown, text);
    if (reader.is_too_large)
        return nv_fail(error,
                       "match patterns of more than %d elements in all, with their repeats written "
                       "out; \"%.100s\" is past that",
                       XDP_MOST_NODES, text);
    if (reader.is_too_deep)
        return nv_fail(error, "match groups nested deeper than %d, as in the pattern \"%.100s\"",
                       DEEPEST_GROUP, text);
    return whole.first;
}
