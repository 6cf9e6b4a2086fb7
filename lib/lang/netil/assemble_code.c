/* The body of a code segment. */
#include "base/text.h"
#include "lang/netil/parser.h"

#include <string.h>

static bool at_label(const struct netil_parser *parser) {
    return parser->token.kind == NETIL_TOKEN_WORD && netil_token_is(&parser->lookahead, ":");
}

static bool parse_label_use(struct netil_parser *parser, uint32_t *target) {
    struct netil_token name;
    if (!netil_expect_name(parser, "a label", &name))
        return false;
    *target = 0;
    if (!netil_last_pass(parser))
        return true;
    const struct netil_symbol *label = netil_find_symbol(parser, NETIL_SYMBOL_LABEL, name.text);
    if (!label)
        return netil_unknown_symbol(parser, NETIL_SYMBOL_LABEL, "label", &name);
    if (label->handler != parser->handler)
        return netil_parse_error(parser, &name,
                                 "label '%s' is in segment .%s; a jump cannot leave its segment",
                                 name.text, ir_handler_names[label->handler]);
    *target = label->value;
    return true;
}

static bool parse_port_use(struct netil_parser *parser, bool receives, uint32_t *port) {
    struct netil_token name;
    if (!netil_expect_name(parser, "a port", &name))
        return false;
    if (!netil_last_pass(parser))
        return true;
    enum netil_symbol_kind side = receives ? NETIL_SYMBOL_INPUT : NETIL_SYMBOL_OUTPUT;
    if (!parser->declares_ports && !netil_find_symbol(parser, side, name.text) &&
        !netil_declare_port(parser, &name, receives ? IR_PULL_INPUT : IR_PUSH_OUTPUT))
        return false;
    const struct netil_symbol *symbol = netil_find_symbol(parser, side, name.text);
    /* The verifier explains a port of the wrong kind. */
    if (!symbol)
        symbol = netil_find_symbol(parser, receives ? NETIL_SYMBOL_OUTPUT : NETIL_SYMBOL_INPUT,
                                   name.text);
    if (!symbol)
        return netil_unknown_symbol(parser, side, "port", &name);
    *port = symbol->value;
    return true;
}

static bool parse_coprocessor_use(struct netil_parser *parser, uint32_t *operands) {
    struct netil_token name;
    if (!netil_expect_name(parser, "a coprocessor", &name))
        return false;
    const struct netil_symbol *symbol =
        netil_find_symbol(parser, NETIL_SYMBOL_COPROCESSOR, name.text);
    if (!symbol && netil_last_pass(parser))
        return netil_unknown_symbol(parser, NETIL_SYMBOL_COPROCESSOR, "or undeclared coprocessor",
                                    &name);
    operands[0] = symbol ? symbol->value : 0;
    return netil_expect(parser, ",") && netil_parse_expression(parser, &operands[1]);
}

static bool parse_reason(struct netil_parser *parser, uint32_t *reason) {
    struct netil_token name;
    if (!netil_expect_name(parser, "a name for the drop reason", &name))
        return false;
    *reason = netil_add_reason(parser->module, name.text);
    return *reason < NETIL_MAX_REASONS ||
           netil_parse_error(parser, &name, "more drop reasons than the limit of %d",
                             NETIL_MAX_REASONS);
}

static bool parse_cases(struct netil_parser *parser, struct netil_insn *insn) {
    struct netil_handler *handler = &parser->module->handlers[parser->handler];
    struct netil_token count = parser->token;
    uint32_t *operands = insn->operands;
    operands[NETIL_FIRST_CASE] = handler->cases.count;
    operands[NETIL_DEFAULT] = NETIL_UNSET;
    if (!netil_expect_number(parser, "a case count", NETIL_MAX_SWITCH,
                             &operands[NETIL_CASE_COUNT]) ||
        !netil_expect(parser, ":"))
        return false;
    uint32_t found = 0;
    for (;;) {
        struct ir_case option = {.key = parser->token.value};
        bool is_default =
            operands[NETIL_DEFAULT] == NETIL_UNSET && netil_token_is(&parser->token, "default");
        if (!is_default && parser->token.kind != NETIL_TOKEN_NUMBER)
            break;
        netil_advance(parser);
        if (!netil_expect(parser, ":") ||
            !parse_label_use(parser, is_default ? &operands[NETIL_DEFAULT] : &option.target))
            return false;
        if (!is_default && ++found <= operands[NETIL_CASE_COUNT])
            nv_push(&handler->cases, option);
    }
    if (parser->token.kind == NETIL_TOKEN_INVALID)
        return netil_unexpected(parser, "a case");
    if (found != operands[NETIL_CASE_COUNT])
        return netil_parse_error(parser, &count,
                                 "the switch announces %u cases but has %u, without the default",
                                 operands[NETIL_CASE_COUNT], found);
    return handler->cases.count <= NETIL_MAX_CASES ||
           netil_parse_error(parser, &count, "more cases in one segment than the limit of %d",
                             NETIL_MAX_CASES);
}

/* Files written for older assemblers give cmp.s a label that means nothing. */
static void skip_stray_label(struct netil_parser *parser) {
    const struct netil_token *token = &parser->token;
    if (token->kind == NETIL_TOKEN_WORD && netil_is_name(token->text) && !at_label(parser) &&
        !netil_at_constant(parser) && !netil_find_opcode(token->text) &&
        !netil_token_is(token, "ends") &&
        (!netil_last_pass(parser) || netil_find_symbol(parser, NETIL_SYMBOL_LABEL, token->text)))
        netil_advance(parser);
}

static bool parse_operands(struct netil_parser *parser, struct netil_insn *insn) {
    switch (insn->opcode->operand) {
    case NETIL_NO_OPERAND:
        if (strcmp(insn->opcode->mnemonic, "cmp.s") == 0)
            skip_stray_label(parser);
        return true;
    case NETIL_NUMBER:
    case NETIL_LOCAL:
        return netil_parse_expression(parser, &insn->operands[0]);
    case NETIL_TWO_NUMBERS:
        return netil_parse_expression(parser, &insn->operands[0]) && netil_expect(parser, ",") &&
               netil_parse_expression(parser, &insn->operands[1]);
    case NETIL_LABEL:
        return parse_label_use(parser, &insn->operands[0]);
    case NETIL_PORT:
        return parse_port_use(parser, insn->opcode->family == NETIL_RECEIVE, &insn->operands[0]);
    case NETIL_COPROCESSOR:
        return parse_coprocessor_use(parser, insn->operands);
    case NETIL_REASON:
        return parse_reason(parser, &insn->operands[0]);
    case NETIL_CASES:
        return parse_cases(parser, insn);
    }
    return false;
}

static bool unknown_instruction(struct netil_parser *parser) {
    static const char *const keywords[] = {"ends", ".locals", ".maxstacksize"};
    const struct netil_token *token = &parser->token;
    const char *refusal = netil_refusal(token->text);
    if (refusal)
        return netil_parse_error(parser, token, "'%s' is not supported: %s", token->text, refusal);
    if (token->kind != NETIL_TOKEN_WORD || netil_token_is(token, "segment"))
        return netil_unexpected(parser, "an instruction or 'ends'");
    struct nv_suggestion suggestion = {.wanted = token->text};
    for (const struct netil_opcode *opcode = netil_opcodes; opcode->mnemonic; opcode++)
        nv_suggestion_offer(&suggestion, opcode->mnemonic);
    for (size_t i = 0; i < NV_COUNT(keywords); i++)
        nv_suggestion_offer(&suggestion, keywords[i]);
    netil_parse_error(parser, token, "unknown instruction '%s'", token->text);
    nv_suggestion_report(&suggestion, parser->error);
    return false;
}

static bool parse_instruction(struct netil_parser *parser, struct netil_handler *handler) {
    struct netil_insn insn = {.opcode = netil_find_opcode(parser->token.text),
                              .line = parser->token.line,
                              .column = parser->token.column};
    if (!insn.opcode)
        return unknown_instruction(parser);
    if (handler->code.count == NETIL_MAX_INSTRUCTIONS)
        return netil_parse_error(parser, &parser->token,
                                 "more instructions in one segment than the limit of %d",
                                 NETIL_MAX_INSTRUCTIONS);
    netil_advance(parser);
    return parse_operands(parser, &insn) &&
           (nv_push(&handler->code, insn) || nv_fail_memory(parser->error));
}

/* Other languages choose such names, and theirs may be `equ`. */
static bool at_instruction_with_name(const struct netil_parser *parser) {
    const struct netil_opcode *opcode = netil_find_opcode(parser->token.text);
    return opcode && (opcode->operand == NETIL_PORT || opcode->operand == NETIL_REASON ||
                      opcode->operand == NETIL_COPROCESSOR);
}

static bool parse_statement(struct netil_parser *parser, struct netil_handler *handler) {
    struct netil_token name;
    if (netil_at_constant(parser) && !at_instruction_with_name(parser))
        return netil_parse_constant(parser);
    if (at_label(parser))
        return netil_expect_name(parser, "a label", &name) && netil_expect(parser, ":") &&
               netil_define(parser, NETIL_SYMBOL_LABEL, &name, handler->code.count);
    if (netil_accept(parser, ".locals"))
        return netil_expect_number(parser, "a count of locals", NETIL_MAX_LOCALS, &handler->locals);
    if (netil_accept(parser, ".maxstacksize"))
        return netil_expect_number(parser, "a stack size", NETIL_MAX_STACK, &handler->max_stack);
    if (parser->handler == IR_ON_INIT &&
        (netil_accept(parser, "set.mem") || netil_accept(parser, ".datamemsize")))
        return netil_expect_number(parser, "a data memory size", IR_MAX_MEMORY,
                                   &parser->module->data_size);
    return parse_instruction(parser, handler);
}

bool netil_parse_code(struct netil_parser *parser, enum ir_handler_kind kind) {
    parser->handler = kind;
    while (!netil_token_is(&parser->token, "ends"))
        if (!parse_statement(parser, &parser->module->handlers[kind]))
            return false;
    return true;
}
