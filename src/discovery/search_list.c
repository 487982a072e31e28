#include "discovery/search_list.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

/* Returns an empty word at the end of the text, or at a comment. */
static struct slice next_word(struct slice *text) {
    *text = without_padding(*text);
    size_t length = 0;
    while (length < text->length && !isspace((unsigned char)text->data[length]) &&
           !strchr("#;", text->data[length]))
        length++;
    struct slice word = slice_first(*text, length);
    *text = slice_after(*text, length);
    return word;
}

static void set_domains(struct search_list *list, struct slice words) {
    buffer_clear(&list->domains);
    for (struct slice word; (word = next_word(&words)).length;)
        if (!slice_equals(word, SLICE(".")))
            buffer_format(&list->domains, "%.*s ", SLICE_FORMAT(word));
}

static void read_options(struct search_list *list, struct slice words) {
    uint64_t dots;
    for (struct slice word; (word = next_word(&words)).length;)
        if (slice_equals(slice_split(&word, ':'), SLICE("ndots")) && slice_to_number(word, &dots))
            list->least_dots = dots;
}

static void read_file(struct search_list *list) {
    FILE *file = fopen("/etc/resolv.conf", "re");
    if (!file)
        return;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        struct slice rest = slice_of(line), keyword = next_word(&rest);
        if (slice_equals(keyword, SLICE("search")))
            set_domains(list, rest);
        else if (slice_equals(keyword, SLICE("domain")))
            set_domains(list, next_word(&rest));
        else if (slice_equals(keyword, SLICE("options")))
            read_options(list, rest);
    }
    free(line);
    fclose(file);
}

void search_list_read(struct search_list *list) {
    char own_name[HOST_NAME_MAX + 1] = "";
    gethostname(own_name, sizeof own_name - 1);
    struct slice own_domain = slice_of(own_name);
    slice_split(&own_domain, '.');
    set_domains(list, own_domain);
    list->least_dots = 1;
    read_file(list);

    const char *domains = getenv("LOCALDOMAIN"), *options = getenv("RES_OPTIONS");
    if (domains)
        set_domains(list, slice_of(domains));
    if (options)
        read_options(list, slice_of(options));
}

void search_list_clear(struct search_list *list) {
    buffer_clear(&list->domains);
}

char *search_list_name(const struct search_list *list, const char *name, size_t step) {
    size_t dots = 0, length = strlen(name);
    for (size_t i = 0; i < length; i++)
        dots += name[i] == '.';
    bool is_absolute = length && name[length - 1] == '.';
    bool goes_first = is_absolute || dots >= list->least_dots;
    if (goes_first && step-- == 0)
        return text_copy(name);

    struct slice domains = is_absolute ? SLICE_EMPTY : buffer_bytes(&list->domains);
    for (struct slice domain; (domain = next_word(&domains)).length;)
        if (step-- == 0)
            return text_format("%s.%.*s", name, SLICE_FORMAT(domain));
    return !goes_first && step == 0 ? text_copy(name) : NULL;
}
