/* A naive search for random literals, over so few letters that they match often. */
#pragma once

#include "harness.h"

struct literal {
    char bytes[5];
    uint16_t size, nocase;
    uint32_t id;
};

struct literal_match {
    uint32_t id, end;
};

typedef NV_VECTOR(struct literal_match) literal_matches;

void random_text(char *text, uint32_t size);
struct literal random_literal(void);

/* The matches that end after `start` and by `end`, in order of their end and then of the list. */
literal_matches find_literals(const struct literal *literals, uint32_t count, const char *text,
                              uint32_t start, uint32_t end);
