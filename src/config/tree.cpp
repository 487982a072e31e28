/* The one place that knows toml++. */
#include <algorithm>
#include <string_view>

/* TOML 1.1 must be asked for when the parser is compiled, so the shared library is of no use. */
#define TOML_ENABLE_UNRELEASED_FEATURES 1
#define TOML_ENABLE_FORMATTERS 0
/* It asserts, or with NDEBUG assumes, things that a malformed file such as "[[[" breaks, and then goes on to
 * report that file properly. */
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

extern "C" {
#include "config/tree.h"
}

namespace {

constexpr size_t most_key_parts = 16;

/* Where the string that opens at `start` ends. */
size_t string_end(std::string_view text, size_t start) {
    char quote = text[start];
    bool is_multiline = text.substr(start, 3) == std::string(3, quote);
    std::string_view delimiter = text.substr(start, is_multiline ? 3 : 1);
    size_t at = start + delimiter.size();
    while (at < text.size() && text.substr(at, delimiter.size()) != delimiter)
        at += quote == '"' && text[at] == '\\' ? 2 : 1;
    return is_multiline ? text.find_first_not_of(quote, at) : at + 1;
}

/* toml++ recurses once for each part of a dotted key, with no limit. Returns the line of a key with too
 * many, or 0. */
uint32_t find_deep_key(std::string_view text) {
    size_t dots = 0;
    for (size_t at = 0; (at = text.find_first_of("\"'#.=,\n", at)) != std::string_view::npos;) {
        if (text[at] == '"' || text[at] == '\'') {
            at = string_end(text, at);
        } else if (text[at] == '#') {
            at = text.find('\n', at);
        } else {
            dots = text[at++] == '.' ? dots + 1 : 0;
            if (dots == most_key_parts)
                return static_cast<uint32_t>(std::count(text.begin(), text.begin() + at, '\n') + 1);
        }
    }
    return 0;
}

config_place place_of(const char *file, const toml::source_region &region) {
    return {region.begin.line, region.begin.column, file};
}

const char *copy(arena *arena, std::string_view text) {
    auto *terminated = static_cast<char *>(arena_new(arena, text.size() + 1, 1));
    text.copy(terminated, text.size());
    return terminated;
}

node *add_children(arena *arena, node &parent, node_kind kind, size_t count) {
    auto *children = static_cast<node *>(arena_new(arena, count, sizeof(node)));
    parent.kind = kind;
    parent.children = children;
    parent.count = count;
    return children;
}

void convert(arena *arena, const char *file, const toml::node &from, node &to) {
    to.place = place_of(file, from.source());
    if (const auto *table = from.as_table()) {
        node *first = add_children(arena, to, NODE_TABLE, table->size());
        node *child = first;
        for (const auto &[key, value] : *table) {
            child->key = copy(arena, key.str());
            child->key_length = key.length();
            child->key_place = place_of(file, key.source());
            convert(arena, file, value, *child++);
        }
        std::sort(first, child, [](const node &a, const node &b) {
            return std::pair(a.place.line, a.place.column) < std::pair(b.place.line, b.place.column);
        });
    } else if (const auto *array = from.as_array()) {
        node *child = add_children(arena, to, NODE_LIST, array->size());
        for (const auto &value : *array)
            convert(arena, file, value, *child++);
    } else if (const auto *text = from.as_string()) {
        to.kind = NODE_TEXT;
        to.text = copy(arena, text->get());
        to.text_length = text->get().size();
        to.is_verbatim = from.source().end.line == to.place.line &&
                         from.source().end.column - to.place.column == to.text_length + 2;
    } else if (from.is_number()) {
        to.kind = NODE_NUMBER;
        to.number = from.is_integer() ? static_cast<double>(**from.as_integer()) : **from.as_floating_point();
    } else if (const auto *boolean = from.as_boolean()) {
        to.kind = NODE_BOOLEAN;
        to.boolean = boolean->get();
    } else {
        to.kind = NODE_DATE;
    }
}

} // namespace

const node *tree_parse(arena *arena, const char *file, const char *text, size_t length, syntax_error *error) {
    std::string_view document(text, length);
    if (uint32_t line = find_deep_key(document)) {
        *error = {arena_format(arena, "a dotted key may have at most %zu parts", most_key_parts),
                  {line, 1, file}};
        return nullptr;
    }
    try {
        auto *top = static_cast<node *>(arena_new(arena, 1, sizeof(node)));
        convert(arena, file, toml::parse(document), *top);
        return top;
    } catch (const toml::parse_error &failure) {
        *error = {copy(arena, failure.description()), place_of(file, failure.source())};
        return nullptr;
    }
}
