/* An option's type in words, for messages and the manual. */
#include <stdio.h>

#include "config/options.h"

static const char *const type_words[] = {
    [OPTION_BOOLEAN] = "true or false",
    [OPTION_DURATION] = "a duration",
    [OPTION_SIZE] = "a size",
    [OPTION_TEXT] = "text",
    [OPTION_FILE] = "a file's path",
    [OPTION_LOG] = "\"stdout\" or a file's path",
    [OPTION_PORT] = "a port's name or number",
    [OPTION_HOST] = "a host",
    [OPTION_TARGET] = "a path that starts with /",
    [OPTION_FIELD] = "a field's name",
    [OPTION_FIELD_SLICE] = "a field's name",
    [OPTION_FIELD_VALUE] = "text",
    [OPTION_METHOD] = "a method",
    [OPTION_NAME] = "text",
    [OPTION_LISTENER] = "an address",
    [OPTION_BACKEND] = "an address",
    [OPTION_RESOLVER] = "an IP address with an optional port",
    [OPTION_CIDR] = "an IP address or a CIDR block",
    [OPTION_KEY] = "a key source",
    [OPTION_STATUS] = "a status or a range of them",
    [OPTION_ROUTE_HOST] = "a host or a wildcard",
    [OPTION_ROUTE_PATH] = "a path that starts with /",
};

static char *put_choices(char *out, const char *const *choices) {
    const char *start = out;
    for (; *choices; choices++) {
        if (!**choices)
            continue;
        if (out > start)
            out = stpcpy(out, choices[1] ? ", " : " or ");
        out = stpcpy(stpcpy(stpcpy(out, "\""), *choices), "\"");
    }
    return out;
}

static const char *table_words(const struct section *section) {
    if (section->has_switch)
        return "true, false or a table";
    return section->has_shorthand ? "an address or a table" : "a table";
}

const char *option_describe(const struct option *option, char out[static OPTION_DESCRIPTION_SIZE]) {
    char *end = stpcpy(out, option->may_be_false ? "false, or " : "");
    size_t room = OPTION_DESCRIPTION_SIZE - (size_t)(end - out);
    if (option->type == OPTION_COUNT)
        snprintf(end, room, "a whole number from %.0f to %.0f", option->min, option->max);
    else if (option->type == OPTION_NUMBER)
        snprintf(end, room, "a number above %.0f and at most %.0f", option->min, option->max);
    else if (option->type == OPTION_CHOICE)
        put_choices(end, option->choices);
    else
        stpcpy(end, option->type == OPTION_TABLE ? table_words(option->section) : type_words[option->type]);
    return out;
}
