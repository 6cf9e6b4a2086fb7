#include "options.h"

#include "base/log.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void usage_error(const struct command *command, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    nv_log("%s%s%s: %s", command->program ? command->program : "netvm", command->name ? " " : "",
           command->name ? command->name : "", message);
    fprintf(stderr, "%.*s", (int)(strstr(command->help, "\n\n") - command->help) + 1,
            command->help);
    exit(EXIT_USAGE);
}

static _Noreturn void unknown_option(const struct command *command, const char *argument) {
    if (strncmp(argument, "--", 2) != 0 || (optopt > 0 && optopt < OPTION_FIRST_FREE))
        usage_error(command, "unknown option '-%c'", optopt);
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(argument + 2, "="), argument + 2);
    if (command->name && strncmp(command->name, "ctl ", 4) == 0 && strcmp(name, "name") == 0)
        usage_error(command, "--name goes before '%s'", command->name + 4);
    struct nv_suggestion suggestion = {.wanted = name};
    for (const struct option *option = command->options; option->name; option++)
        nv_suggestion_offer(&suggestion, option->name);
    if (suggestion.best)
        usage_error(command, "unknown option '%s'; did you mean '--%s'?", argument,
                    suggestion.best);
    usage_error(command, "unknown option '%s'", argument);
}

/* getopt_long() takes any unique prefix, which a later release's option could make ambiguous. */
static void refuse_abbreviation(const struct command *command, const char *name, char **argv) {
    const char *argument = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
    if (strcspn(argument + 2, "=") != strlen(name))
        usage_error(command, "unknown option '%s'; did you mean '--%s'?", argument, name);
}

int next_option(const struct command *command, int argc, char **argv) {
    int index = -1;
    int option = getopt_long(argc, argv, command->short_options, command->options, &index);
    if (index >= 0)
        refuse_abbreviation(command, command->options[index].name, argv);
    switch (option) {
    case 'h':
        fputs(command->help, stdout);
        exit(EXIT_DONE);
    case ':':
        usage_error(command, "'%s' needs a value", argv[optind - 1]);
    case '?':
        unknown_option(command, argv[optind - 1]);
    default:
        if (option != OPTION_END && optarg && !*optarg)
            usage_error(command, "an option has an empty value");
        return option;
    }
}

int option_choice(const struct command *command, const char *option, const char *const *choices) {
    int index = nv_find_keyword(choices, optarg);
    if (index >= 0)
        return index;
    struct nv_error error;
    nv_error_set(&error, "%s cannot be '%s'", option, optarg);
    nv_suggest_from(&error, optarg, choices);
    usage_error(command, "%s", error.message);
}

const char *option_instance_name(const struct command *command) {
    if (strlen(optarg) > 64 || strchr(optarg, '/') || !nv_text_is_printable(optarg))
        usage_error(command, "--name takes up to 64 bytes of printable text without a slash");
    return optarg;
}

const char *only_operand(const struct command *command, int argc, char **argv, const char *what) {
    if (optind >= argc)
        usage_error(command, "%s is missing", what);
    if (optind + 1 < argc)
        usage_error(command, "unexpected argument '%s'", argv[optind + 1]);
    return argv[optind];
}

int report_error(const struct nv_error *error) {
    nv_log("%s", error->message);
    if (*error->excerpt)
        fprintf(stderr, "    %s\n    %*s^\n", error->excerpt, (int)error->caret, "");
    return EXIT_FAILED;
}
