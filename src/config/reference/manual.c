/* The option reference, as Markdown and as a man page. Both say the same. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/reference/reference.h"

static const char conventions[] =
    "The config is a TOML file. An unknown option is an error. Relative paths start at the file's folder. "
    "Where a list is expected, one item will do. A size is like `\"64MiB\"`. A duration is a number and a "
    "unit in quotes, such as "
    "`\"250ms\"`, `\"2s\"`, `\"1.5m\"` or `\"1h\"`. An address is `host:port`, `[v6]:port` or `unix:/path`. "
    "A key source is `header:NAME`, `cookie:NAME`, `query:NAME`, `path`, `path:N`, `segment:N`, `uri`, "
    "`host`, `client_ip`, `sticky:NAME`, `json:/POINTER[:N]` or `text:LITERAL`, or several joined by `+`.";

static const char generated[] = "Generated from src/config/options.c by: ninja -C build update-reference";

/* Titles of tables are written as in the file. */
static void print_title(const char *title) {
    printf("%c%s\n", strchr(title, '_') ? title[0] : toupper(title[0]), title + 1);
}

static void print_type(FILE *out, const struct option *option) {
    static const char *const shapes[] = {
        [SHAPE_SINGLE] = "", [SHAPE_LIST] = "a list, each ", [SHAPE_NAMED] = "a table of names, each "};
    char description[OPTION_DESCRIPTION_SIZE];
    fprintf(out, "%s%s", shapes[option->shape], option_describe(option, description));
}

/* Prints nothing if there is none. */
static void print_default(FILE *out, const struct section *section, const struct option *option) {
    json_t *value = default_of(section, option);
    if (value) {
        fputc('`', out);
        json_dumpf(value, out, JSON_ENCODE_ANY);
        fputc('`', out);
    } else if (option->required) {
        fputs("required", out);
    }
    json_decref(value);
}

static void print_types(FILE *out, const char *lead, unsigned types) {
    for (unsigned type = 0; types >> type; type++) {
        if (!(types >> type & 1))
            continue;
        fprintf(out, "%s`%s`%s", lead, config_discovery_name(type), types >> type == 1 ? "." : "");
        lead = ", ";
    }
}

static void print_help(FILE *out, const struct option *option) {
    fputs(option->help, out);
    print_types(out, " Needed for ", option->needed_for);
    print_types(out, " Optional for ", option->only_for & ~option->needed_for);
    if (option->example)
        fprintf(out, " Example: `%s`.", option->example);
}

static void print_markdown_row(const struct section *section, const struct option *option) {
    if (option->section)
        printf("| [`%s`](#%s) | ", option->name, option->section->name);
    else
        printf("| `%s` | ", option->name);
    print_type(stdout, option);
    printf(" | ");
    print_default(stdout, section, option);
    printf(" | ");
    print_help(stdout, option);
    puts(" |");
}

void print_markdown(void) {
    printf("<!-- %s -->\n# Options\n\n[Configuration](configuration.md) is the guide to these.\n\n%s\n",
           generated, conventions);
    for (const struct section *const *each = all_sections; *each; each++) {
        const struct section *section = *each;
        printf("\n## <a id=\"%s\"></a>", section->name);
        print_title(section->title);
        printf("\n%s\n\n| Option | Type | Default | Meaning |\n|---|---|---|---|\n", section->help);
        for (size_t i = 0; i < section->count; i++)
            print_markdown_row(section, &section->options[i]);
    }
}

/* Prints a paragraph for roff, with code in bold. */
static void print_roff(const char *text) {
    bool is_code = false;
    for (; *text; text++) {
        is_code ^= *text == '`';
        if (*text == '`')
            printf(is_code ? "\\fB" : "\\fR");
        else if (*text == '-')
            printf("\\-");
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_man_entry(const struct section *section, const struct option *option) {
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    fprintf(out, "`%s`: ", option->name);
    print_type(out, option);
    if (option->required || (option->fallback && !section->inherits))
        fputs(option->required ? "; " : "; by default ", out);
    print_default(out, section, option);
    fputc('\n', out);
    print_help(out, option);
    fclose(out);
    puts(".TP");
    print_roff(text);
    free(text);
}

void print_man_page(void) {
    printf(".\\\" %s\n.TH RINGWAY.TOML 5 \"\" ringway\n.nh\n.ad l\n", generated);
    puts(".SH NAME\nringway.toml \\- configuration of the ringway load balancer\n.SH DESCRIPTION");
    print_roff(conventions);
    puts(".SH OPTIONS");
    for (const struct section *const *each = all_sections; *each; each++) {
        printf(".SS ");
        print_title((*each)->title);
        print_roff((*each)->help);
        for (size_t i = 0; i < (*each)->count; i++)
            print_man_entry(*each, &(*each)->options[i]);
    }
    puts(".SH EXAMPLE\n.EX\n"
         "listen = \"0.0.0.0:8080\"\n\n"
         "[pools.web]\n"
         "key = \"header:X\\-User\\-Id\"\n"
         "backends = [\"10.0.0.1:80\", \"10.0.0.2:80\"]\n"
         ".EE\n.SH SEE ALSO\n.BR ringway (1)");
}
