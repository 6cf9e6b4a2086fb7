/* Turns XML into elements that know their place, and decides what entities may include. */
#include "base/file.h"
#include "base/macros.h"
#include "lang/netpdl/model.h"

#include <ctype.h>
#include <errno.h>
#include <libxml/parser.h>
#include <libxml/parserInternals.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MAX_INCLUSIONS = 4096,
    /* With more of these, libxml2 takes quadratic time before it calls back. */
    MAX_ATTRIBUTES = 1024,
    MAX_DECLARATIONS = 16384,
};

struct part {
    const char *url;
    const struct nv_source_text *source;
};

struct reader {
    struct netpdl_database *database;
    xmlParserCtxtPtr parser;
    const struct nv_source_text *main;
    NV_VECTOR(struct part) parts;
    size_t file_bytes, expanded_bytes;
    uint32_t depth, element_count;
    struct netpdl_element *root, **tails[NETPDL_MAX_DEPTH + 1];
    struct netpdl_place place;
    struct nv_error *error;
    bool failed;
};

/* libxml2 has one entity loader for the whole process, which may have other uses for it. */
static pthread_mutex_t loader_lock = PTHREAD_MUTEX_INITIALIZER;
static xmlExternalEntityLoader other_loader;
static __thread struct reader *active;

/* Inside an internal entity, the place stays that of its reference. */
static void follow(struct reader *reader, xmlParserCtxtPtr parser) {
    xmlParserInputPtr input = parser ? parser->input : NULL;
    if (!input || !input->cur)
        return;
    size_t offset = input->consumed + (size_t)(input->cur - input->base);
    if (parser == reader->parser && parser->inputNr == 1)
        reader->place = (struct netpdl_place){reader->main, offset};
    else if (input->filename)
        nv_each (part, &reader->parts)
            if (strcmp(part->url, input->filename) == 0)
                reader->place = (struct netpdl_place){part->source, offset};
}

/* Keeps the first failure. The parser stops at its next element or entity. */
static void refuse(struct reader *reader, const char *message) {
    if (!reader->failed)
        (void)netpdl_fail_at(reader->error, reader->place, "%s", message);
    reader->failed = true;
}

static bool may_go_on(struct reader *reader, xmlParserCtxtPtr parser) {
    if (reader->expanded_bytes > NV_MAX_SOURCE_BYTES)
        refuse(reader, "entities expand past the limit of 16 MiB");
    if (reader->database->is_out_of_memory)
        refuse(reader, "out of memory");
    if (reader->failed)
        xmlStopParser(parser);
    return !reader->failed;
}

/* Text that is not UTF-8 is taken as Latin-1, which older databases use in their comments. */
static void make_utf8(nv_buffer *text) {
    if (!text->items || xmlCheckUTF8((const xmlChar *)text->items))
        return;
    nv_buffer wide = {0};
    nv_each (byte, text) {
        unsigned char code = (unsigned char)*byte;
        char pair[] = {(char)(0xc0 | code >> 6), (char)(0x80 | (code & 0x3f))};
        nv_buffer_append(&wide, code < 0x80 ? byte : pair, code < 0x80 ? 1 : 2);
    }
    nv_buffer_free(text);
    *text = wide;
}

static bool check_markup(const struct nv_source_text *source, struct nv_error *error) {
    uint32_t count = 0;
    uint32_t declarations = 0;
    for (const char *at = source->text; (at = strpbrk(at, "<=")); at++) {
        char next = at[1 + strspn(at + 1, " \t\r\n")];
        count = *at == '<' ? 0 : count + (next == '"' || next == '\'');
        if (count > MAX_ATTRIBUTES)
            return nv_fail_at(error, source, (size_t)(at - source->text),
                              "more attributes than the limit of %d", MAX_ATTRIBUTES);
        declarations += at[0] == '<' && at[1] == '!' && isupper((unsigned char)at[2]);
        if (declarations > MAX_DECLARATIONS)
            return nv_fail_at(error, source, (size_t)(at - source->text),
                              "more declarations than the limit of %d", MAX_DECLARATIONS);
    }
    return true;
}

static const struct nv_source_text *read_source(struct reader *reader, const char *path,
                                                struct nv_error *error) {
    nv_buffer text = {0};
    struct nv_source_text *source = NULL;
    if (nv_file_read_text(path, NV_MAX_SOURCE_BYTES, &text, error)) {
        make_utf8(&text);
        reader->file_bytes += text.count;
        source = netpdl_allocate(reader->database, sizeof *source);
        if (source)
            *source = (struct nv_source_text){netpdl_copy(reader->database, path, strlen(path)),
                                              netpdl_copy(reader->database, text.items, text.count),
                                              text.count};
        if (text.failed || !source || reader->database->is_out_of_memory ||
            !nv_push(&reader->database->paths, source->name)) {
            nv_error_set(error, "out of memory");
            source = NULL;
        }
    }
    nv_buffer_free(&text);
    return source && check_markup(source, error) ? source : NULL;
}

static bool check_inside(const char *anchor, const char *path, struct nv_error *error) {
    char *beside = nv_path_beside(anchor, ".");
    char *folder = beside ? realpath(beside, NULL) : NULL;
    char *file = realpath(path, NULL);
    size_t length = folder && folder[1] ? strlen(folder) : 0;
    struct stat status;
    bool is_inside = true;
    if (!file)
        is_inside = nv_fail(error, "%s: %s", path, strerror(errno));
    else if (!folder || strncmp(file, folder, length) != 0 || file[length] != '/')
        is_inside = nv_fail(error, "%s is outside the database's folder", path);
    else if (stat(file, &status) != 0 || !S_ISREG(status.st_mode))
        is_inside = nv_fail(error, "%s is not a regular file", path);
    free(beside);
    free(folder);
    free(file);
    return is_inside;
}

static const struct nv_source_text *read_part(struct reader *reader, const char *url,
                                              struct nv_error *error) {
    if (strchr(url, ':') || *url == '/') {
        nv_error_set(error, "an entity may only name a file beside the database, not '%s'", url);
        return NULL;
    }
    char *path = nv_path_beside(reader->main->name, url);
    const struct nv_source_text *source = NULL;
    if (!path)
        nv_error_set(error, "out of memory");
    else if (check_inside(reader->main->name, path, error))
        source = read_source(reader, path, error);
    free(path);
    if (source &&
        (reader->file_bytes > NV_MAX_SOURCE_BYTES || reader->parts.count >= MAX_INCLUSIONS)) {
        nv_error_set(error, "the database includes more than the limit of 16 MiB or %d files",
                     MAX_INCLUSIONS);
        return NULL;
    }
    return source;
}

/* The text is UTF-8 by now, whatever its declaration says, and blank lines may come before that. */
static size_t preamble_size(const char *text) {
    size_t blank = strspn(text, " \t\r\n");
    const char *end = strncmp(text + blank, "<?xml ", 6) == 0 ? strstr(text, "?>") : NULL;
    return end ? (size_t)(end + 2 - text) : blank;
}

static xmlParserInputPtr load_entity(const char *url, const char *id, xmlParserCtxtPtr parser) {
    struct reader *reader = active;
    if (!reader)
        return other_loader(url, id, parser);
    if (reader->failed)
        return NULL;
    struct nv_error error;
    struct part part = {.source = read_part(reader, url ? url : "", &error)};
    if (!url || !part.source) {
        refuse(reader, error.message);
        return NULL;
    }
    part.url = netpdl_copy(reader->database, url, strlen(url));
    size_t skipped = preamble_size(part.source->text);
    xmlParserInputPtr input =
        part.url && nv_push(&reader->parts, part)
            ? xmlNewStringInputStream(parser, (xmlChar *)part.source->text + skipped)
            : NULL;
    if (!input) {
        refuse(reader, "out of memory");
        return NULL;
    }
    input->filename = (char *)xmlStrdup((const xmlChar *)url);
    input->consumed = skipped;
    return input;
}

static xmlEntityPtr expand(void *parser, xmlEntityPtr entity) {
    follow(active, parser);
    active->expanded_bytes += 16 + (entity ? (size_t)entity->length : 0);
    return may_go_on(active, parser) ? entity : NULL;
}

static xmlEntityPtr on_reference(void *parser, const xmlChar *name) {
    return expand(parser, xmlGetDocEntity(active->parser->myDoc, name));
}

static xmlEntityPtr on_parameter_reference(void *parser, const xmlChar *name) {
    return expand(parser, xmlGetParameterEntity(active->parser->myDoc, name));
}

static void on_error(void *context, xmlErrorPtr error) {
    (void)context;
    if (error->level < XML_ERR_ERROR || error->domain == XML_FROM_NAMESPACE)
        return;
    char message[256];
    const char *text = error->message ? error->message : "this is not XML";
    snprintf(message, sizeof message, "%.*s", (int)strcspn(text, "\n"), text);
    follow(active, error->domain == XML_FROM_PARSER ? error->ctxt : NULL);
    refuse(active, message);
}

static void on_start(void *parser, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri,
                     int namespace_count, const xmlChar **namespaces, int count, int defaulted,
                     const xmlChar **attributes) {
    (void)prefix, (void)uri, (void)namespace_count, (void)namespaces, (void)defaulted;
    struct reader *reader = active;
    struct netpdl_database *database = reader->database;
    follow(reader, parser);
    struct netpdl_place *place = &reader->place;
    place->offset = NV_MIN(place->offset, place->source->size);
    size_t end = place->offset;
    while (place->offset && place->source->text[place->offset] != '<')
        place->offset--;
    database->steps += end - place->offset;
    reader->failed = reader->failed || !netpdl_check_steps(database, *place, reader->error);
    if (reader->depth == NETPDL_MAX_DEPTH)
        refuse(reader, "elements nest deeper than the limit of 64");
    if (++reader->element_count > NETPDL_MAX_ELEMENTS)
        refuse(reader, "the database has more than the limit of 262,144 elements");
    struct netpdl_element *element = netpdl_allocate(database, sizeof *element);
    const char **pairs = netpdl_allocate(database, (2 * (size_t)count + 1) * sizeof *pairs);
    if (!may_go_on(reader, parser))
        return;
    *element = (struct netpdl_element){
        .name = netpdl_copy(database, (const char *)name, strlen((const char *)name)),
        .attributes = pairs,
        .place = *place,
        .steps = end - place->offset + strlen((const char *)name)};
    /* libxml2 gives each attribute as name, prefix, URI, value and the value's end. */
    for (const char **given = (const char **)attributes; count--; given += 5) {
        *pairs++ = netpdl_copy(database, given[0], strlen(given[0]));
        *pairs++ = netpdl_copy(database, given[3], (size_t)(given[4] - given[3]));
        reader->expanded_bytes += (size_t)(given[4] - given[3]);
        element->steps += (size_t)(given[4] - given[3]);
    }
    *reader->tails[reader->depth] = element;
    reader->tails[reader->depth] = &element->next;
    reader->tails[++reader->depth] = &element->children;
    may_go_on(reader, parser);
}

static void on_end(void *parser, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri) {
    (void)parser, (void)name, (void)prefix, (void)uri;
    if (active->depth)
        active->depth--;
}

static void parse(struct reader *reader) {
    xmlParserCtxtPtr parser = reader->parser;
    xmlCtxtUseOptions(parser, XML_PARSE_NOENT | XML_PARSE_NONET);
    xmlSAXHandlerPtr sax = parser->sax;
    sax->startElementNs = on_start;
    sax->endElementNs = on_end;
    sax->getEntity = on_reference;
    sax->getParameterEntity = on_parameter_reference;
    sax->serror = on_error;
    sax->characters = sax->ignorableWhitespace = sax->cdataBlock = NULL;
    sax->comment = NULL;
    sax->processingInstruction = NULL;
    sax->reference = NULL;
    pthread_mutex_lock(&loader_lock);
    active = reader;
    other_loader = xmlGetExternalEntityLoader();
    xmlSetExternalEntityLoader(load_entity);
    xmlParseDocument(parser);
    xmlSetExternalEntityLoader(other_loader);
    active = NULL;
    pthread_mutex_unlock(&loader_lock);
    if (!parser->wellFormed || !reader->root)
        refuse(reader, "this is not XML");
    xmlFreeDoc(parser->myDoc);
    xmlFreeParserCtxt(parser);
}

const struct netpdl_element *netpdl_read_xml(struct netpdl_database *database, const char *path,
                                             struct nv_error *error) {
    struct reader reader = {.database = database, .error = error};
    reader.tails[0] = &reader.root;
    reader.main = reader.place.source = read_source(&reader, path, error);
    if (!reader.main)
        return NULL;
    size_t skipped = preamble_size(reader.main->text);
    reader.parser =
        xmlCreateMemoryParserCtxt(reader.main->text + skipped, (int)(reader.main->size - skipped));
    if (reader.parser) {
        reader.parser->input->consumed = skipped;
        parse(&reader);
    } else {
        refuse(&reader, "the database is empty");
    }
    free(reader.parts.items);
    return reader.failed ? NULL : reader.root;
}

const char *netpdl_attribute(const struct netpdl_element *element, const char *name) {
    for (const char **pair = element->attributes; *pair; pair += 2)
        if (strcmp(pair[0], name) == 0)
            return pair[1];
    return NULL;
}

bool netpdl_attribute_is(const struct netpdl_element *element, const char *name,
                         const char *value) {
    const char *given = netpdl_attribute(element, name);
    return given && strcasecmp(given, value) == 0;
}

struct netpdl_place netpdl_attribute_place(const struct netpdl_element *element, const char *name) {
    const char *text = element->place.source->text;
    size_t length = strlen(name);
    bool is_named = false;
    for (const char *at = text + element->place.offset; *at && *at != '>'; at++) {
        if (isspace((unsigned char)*at) && strncmp(at + 1, name, length) == 0)
            is_named |= at[1 + length] == '=' || isspace((unsigned char)at[1 + length]);
        if (*at != '"' && *at != '\'')
            continue;
        if (is_named)
            return (struct netpdl_place){element->place.source, (size_t)(at + 1 - text)};
        at = strchr(at + 1, *at);
        if (!at)
            break;
    }
    return element->place;
}
