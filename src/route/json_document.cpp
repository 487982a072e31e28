/* The one place that knows simdjson. */
#include <algorithm>
#include <charconv>
#include <simdjson.h>
#include <unordered_map>
#include <utility>
#include <vector>
#include <xxhash.h>

extern "C" {
#include "route/json_document.h"
#include "route/json_repair.h"
}

namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;
using member = simdjson::dom::key_value_pair;

constexpr size_t most_depth = 2048;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

thread_local simdjson::dom::parser parser;

simdjson::error_code parse(std::string_view text) {
    if (text.size() > parser.capacity() && parser.allocate(text.size(), most_depth))
        return simdjson::MEMALLOC;
    return parser.parse(text.data(), text.size()).error();
}

/* ---- Finding a value ---- */

std::string unescaped(std::string_view token) {
    std::string name;
    for (size_t i = 0; i < token.size(); i++) {
        bool is_escape = token[i] == '~' && i + 1 < token.size();
        name += !is_escape ? token[i] : token[++i] == '1' ? '/' : '~';
    }
    return name;
}

/* Of members with one name the last counts, as it does for most backends; simdjson's own lookup takes the
 * first. */
bool descend(element &value, std::string_view token) {
    if (value.is_array()) {
        size_t index = 0;
        std::from_chars(token.begin(), token.end(), index);
        return token == std::to_string(index) && !value.at(index).get(value);
    }
    simdjson::dom::object members;
    if (value.get(members))
        return false;
    std::string name = unescaped(token);
    bool found = false;
    for (auto member : members) {
        if (member.key == name) {
            value = member.value;
            found = true;
        }
    }
    return found;
}

bool find(element &value, std::string_view pointer) {
    value = parser.doc.root();
    while (!pointer.empty()) {
        std::string_view token = pointer.substr(1, pointer.find('/', 1) - 1);
        if (!descend(value, token))
            return false;
        pointer.remove_prefix(1 + token.size());
    }
    return !value.is_null();
}

/* Each function that writes returns whether the sink wants more. */
bool add(json_sink *sink, std::string_view text) {
    return sink->add(sink, text.data(), text.size());
}

/* ---- Keys ---- */

bool write_quoted(json_sink *sink, std::string_view text) {
    constexpr std::string_view short_escaped = "\"\\\b\f\n\r\t", letters = "\"\\bfnrt";
    auto needs_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
    bool more = add(sink, "\"");
    while (more) {
        size_t plain = size_t(std::find_if(text.begin(), text.end(), needs_escape) - text.begin());
        more = add(sink, text.substr(0, plain));
        if (plain == text.size())
            break;
        char escape[8];
        size_t at = short_escaped.find(text[plain]);
        int length = at == std::string_view::npos ? snprintf(escape, sizeof escape, "\\u%04X", text[plain])
                                                  : snprintf(escape, sizeof escape, "\\%c", letters[at]);
        more = add(sink, {escape, size_t(length)});
        text.remove_prefix(plain + 1);
    }
    return more && add(sink, "\"");
}

/* 15 significant digits, always with a point or an exponent. The exponent has no plus or leading zero. */
bool write_real(json_sink *sink, double number) {
    char digits[32];
    std::string text(digits, size_t(snprintf(digits, sizeof digits, "%.15g", number)));
    size_t exponent = text.find('e');
    if (exponent != std::string::npos)
        text = text.substr(0, exponent + 1) + std::to_string(std::stoi(text.substr(exponent + 1)));
    else if (text.find('.') == std::string::npos)
        text += ".0";
    return add(sink, text);
}

/* A repeated name keeps its first place, and takes its last value. */
std::vector<member> distinct_members(simdjson::dom::object object) {
    std::vector<member> members;
    std::unordered_map<std::string_view, size_t> places;
    for (member each : object) {
        auto [place, is_new] = places.emplace(each.key, members.size());
        if (is_new)
            members.push_back(each);
        else
            members[place->second].value = each.value;
    }
    return members;
}

bool write_compact(json_sink *sink, element value) {
    const char *separator = "";
    switch (value.type()) {
    case element_type::ARRAY:
        add(sink, "[");
        for (element item : simdjson::dom::array(value))
            if (!add(sink, std::exchange(separator, ",")) || !write_compact(sink, item))
                return false;
        return add(sink, "]");
    case element_type::OBJECT:
        add(sink, "{");
        for (member each : distinct_members(value))
            if (!add(sink, std::exchange(separator, ",")) || !write_quoted(sink, each.key) ||
                !add(sink, ":") || !write_compact(sink, each.value))
                return false;
        return add(sink, "}");
    case element_type::STRING:
        return write_quoted(sink, value);
    case element_type::INT64:
        return add(sink, std::to_string(int64_t(value)));
    case element_type::UINT64: /* From 2^63 up, an integer counts as a string. */
        return write_quoted(sink, std::to_string(uint64_t(value)));
    case element_type::DOUBLE:
        return write_real(sink, value);
    case element_type::BOOL:
        return add(sink, bool(value) ? "true" : "false");
    default:
        return add(sink, "null");
    }
}

/* ---- Prompts ---- */

constexpr std::string_view prompt_end_mark = "\xff"; /* A byte that valid UTF-8 never has. */

/* An image or a sound costs a server far less than as many bytes of text. */
bool write_prompt_text(json_sink *sink, std::string_view text) {
    constexpr size_t weight_of_media = 4096;
    if (text.size() <= weight_of_media || text.substr(0, 5) != "data:")
        return add(sink, text);
    return add(sink, std::to_string(XXH3_64bits(text.data(), text.size()))) &&
           add(sink, text.substr(0, weight_of_media));
}

bool write_prompt(json_sink *sink, element value, bool is_outermost) {
    if (value.is_string())
        return write_prompt_text(sink, value) && (is_outermost || add(sink, prompt_end_mark));
    if (value.is_array()) {
        for (element item : simdjson::dom::array(value)) {
            if (!write_prompt(sink, item, false))
                return false;
            if (is_outermost)
                sink->end_item(sink);
        }
    } else if (value.is_object()) {
        std::vector<member> members;
        members.reserve(4);
        for (member each : simdjson::dom::object(value))
            if (!each.value.is_null())
                members.push_back(each);
        std::sort(members.begin(), members.end(),
                  [](const member &a, const member &b) { return a.key < b.key; });
        for (member each : members)
            if (!add(sink, each.key) || !add(sink, prompt_end_mark) || !write_prompt(sink, each.value, false))
                return false;
    } else {
        write_compact(sink, value);
    }
    return is_outermost || add(sink, prompt_end_mark);
}

} // namespace

bool json_document_parse(const char *text, size_t length) {
    std::string_view body(text, length);
    if (body.substr(0, byte_order_mark.size()) == byte_order_mark) /* Older simdjson does not skip it. */
        body.remove_prefix(byte_order_mark.size());
    if (!parse(body))
        return true;
    char *repaired = json_repair(body.data(), body.size(), &length);
    bool is_json = repaired && !parse({repaired, length});
    free(repaired);
    return is_json;
}

void json_document_forget(void) {
    parser = simdjson::dom::parser();
}

void json_document_write_key(const char *pointer, size_t length, struct json_sink *sink) {
    element value;
    if (!find(value, {pointer, length}))
        return;
    if (value.is_string())
        add(sink, value);
    else if (value.type() == element_type::UINT64)
        add(sink, std::to_string(uint64_t(value)));
    else
        write_compact(sink, value);
}

void json_document_write_prompt(const char *pointer, size_t length, struct json_sink *sink) {
    element value;
    if (find(value, {pointer, length}))
        write_prompt(sink, value, true);
}

bool json_document_is_true(const char *pointer, size_t length) {
    element value;
    return find(value, {pointer, length}) && value.is_bool() && bool(value);
}
