/*
 * A coprocessor's contents: the objects in a list parameter, then the lines of the parameter
 * "file". Both arrive as named fields of text, so each coprocessor parses them once.
 */
#pragma once

#include "common/setup.h"

enum {
    NV_MAX_FIELDS = 12
};

struct nv_record_place {
    uint32_t number; /* a position in the list, or a line */
    bool in_file;
};

struct nv_record {
    const char *const *names;
    const char *fields[NV_MAX_FIELDS]; /* NULL where absent */
    struct nv_record_place place;
};

struct nv_record_format {
    const char *list;         /* the parameter's name */
    const char *const *names; /* of the fields, in the order a line gives them */
    uint32_t required;        /* a mask of fields */
    bool may_be_empty;        /* so an empty file gets no warning */
    bool takes_lists;         /* a JSON list stands for its items joined by commas */
    uint32_t limit;
    /* Its errors start with a field's name. */
    bool (*add)(void *context, const struct nv_record *record, struct nv_error *error);
};

bool nv_records_read(const struct nv_record_format *format, const struct nv_parameters *parameters,
                     void *context, struct nv_error *error);

/* Puts a record's place in front of an error that starts with a field's name. Returns false. */
bool nv_records_fail_at(const struct nv_record_format *format,
                        const struct nv_parameters *parameters, struct nv_record_place place,
                        struct nv_error *error);

/* Reports that a field is not what was `expected`, and returns false. */
bool nv_record_expected(const struct nv_record *record, int field, const char *expected,
                        struct nv_error *error);
