/* Text with ${source} in it. */
#include <ctype.h>

#include "config/reader.h"

static const char *problem_at(const struct value *value, const char *at, const char *problem) {
    struct slice written = node_text(value->node);
    size_t trimmed =
        written.length == value->text.length ? 0 : (size_t)(slice_trim(written).data - written.data);
    value->reader->problem_at = trimmed + (size_t)(at - value->text.data) + 1;
    return problem;
}

/* Other balancers' variables would be sent as they stand. */
static void warn_of_variables(const struct value *value, struct slice text) {
    struct reader *reader = value->reader;
    if (value->option->type == OPTION_BODY)
        return;
    if (memmem(text.data, text.length, "%[", 2))
        WARN(reader, value->node->place, "%%[...] is plain text here; write a source, such as ${client_ip}");
    for (slice_split(&text, '$'); text.length; slice_split(&text, '$')) {
        size_t length = 0;
        while (length < text.length &&
               (isalnum((unsigned char)text.data[length]) || text.data[length] == '_'))
            length++;
        const char *source = source_for_variable(reader, slice_first(text, length));
        if (source)
            WARN(reader, value->node->place, "$%.*s is plain text here; write ${%s}", (int)length, text.data,
                 source);
    }
}

static void add_text(const struct value *value, struct text_template *form, struct slice text) {
    warn_of_variables(value, text);
    form->parts.items[form->parts.count++] = (struct value_source){.kind = FROM_TEXT, .name = text};
}

const char *parse_template(const struct value *value, struct text_template *form) {
    size_t most_parts = 1;
    for (size_t i = 0; i < value->text.length; i++)
        most_parts += value->text.data[i] == '$' ? 2 : 0;
    struct text_template made = {
        {arena_new(&value->reader->kept, most_parts, sizeof(struct value_source)), 0}};

    /* Text is gathered apart, since "$${" becomes shorter. */
    char *text = arena_new(&value->reader->kept, value->text.length + 1, 1), *end = text;
    for (struct slice rest = value->text; rest.length;) {
        if (slice_starts_with(rest, SLICE("$${"))) {
            end = put_slice(end, SLICE("${"));
            rest = slice_after(rest, 3);
        } else if (!slice_starts_with(rest, SLICE("${"))) {
            *end++ = rest.data[0];
            rest = slice_after(rest, 1);
        } else {
            const char *opening = rest.data;
            if (!memchr(rest.data, '}', rest.length))
                return problem_at(value, opening,
                                  "this ${ has no }; write $${ for the two characters themselves");
            if (end > text)
                add_text(value, &made, slice_between(text, end));
            text = end;
            const char *problem = parse_source(value->reader, slice_after(slice_split(&rest, '}'), 2),
                                               &made.parts.items[made.parts.count++]);
            if (problem)
                return problem_at(value, opening, problem);
        }
    }
    if (end > text || !made.parts.count)
        add_text(value, &made, slice_between(text, end));
    *form = made;
    return NULL;
}

bool template_has_host(const struct text_template *form) {
    const struct value_source *first = form->parts.items;
    if (first->kind == FROM_SCHEME)
        return form->parts.count > 1 && first[1].kind == FROM_TEXT &&
               slice_starts_with(first[1].name, SLICE("://"));
    struct slice rest = first->name, scheme = slice_split(&rest, '/');
    return first->kind == FROM_TEXT && slice_starts_with(rest, SLICE("/")) &&
           (!scheme.length || slice_end(scheme)[-1] == ':');
}

const char *read_url(const struct value *value) {
    struct text_template *form = value->target;
    const char *problem = parse_template(value, form);
    if (problem)
        return problem;
    bool is_rewrite = strcmp(value->option->name, "rewrite") == 0;
    FOR_EACH(part, form->parts) {
        struct slice text = part->kind == FROM_TEXT ? part->name : SLICE_EMPTY;
        if (memchr(text.data, ' ', text.length) || (is_rewrite && memchr(text.data, '#', text.length)))
            return "write a space as %20, and # as %23";
    }
    bool starts_well = value->text.data[0] == '/' || form->parts.items->kind != FROM_TEXT;
    if (is_rewrite)
        return starts_well && !template_has_host(form) ? NULL
                                                       : "it must start with one /; for another host, use "
                                                         "redirect or set Host in request_headers";
    return starts_well || template_has_host(form) ? NULL
                                                  : "it must start with a scheme, as in https://, or with /";
}

const char *read_body(const struct value *value) {
    return parse_template(value, value->target);
}
