/* The one place that knows simdjson. Jansson would hold a worker up for tens of milliseconds on a large body,
 * so it gets only the value that is asked for. */
#include <charconv>
#include <simdjson.h>

extern "C" {
#include "proxy/json_document.h"
}

namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;

constexpr size_t most_depth = 2048;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

thread_local simdjson::dom::parser parser;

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

json_t *copy_text(std::string_view text) {
    return json_stringn_nocheck(text.data(), text.size());
}

json_t *copy(element value, size_t most_items) {
    switch (value.type()) {
    case element_type::ARRAY: {
        json_t *array = json_array();
        for (element item : simdjson::dom::array(value)) {
            if (json_array_size(array) == most_items)
                break;
            json_array_append_new(array, copy(item, most_items));
        }
        return array;
    }
    case element_type::OBJECT: {
        json_t *object = json_object();
        for (auto member : simdjson::dom::object(value))
            json_object_setn_new_nocheck(object, member.key.data(), member.key.size(),
                                         copy(member.value, most_items));
        return object;
    }
    case element_type::STRING:
        return copy_text(value);
    case element_type::INT64:
        return json_integer(int64_t(value));
    case element_type::UINT64: /* Too large for Jansson. */
        return copy_text(std::to_string(uint64_t(value)));
    case element_type::DOUBLE:
        return json_real(value);
    case element_type::BOOL:
        return json_boolean(bool(value));
    default:
        return json_null();
    }
}

} // namespace

bool json_document_parse(const char *text, size_t length) {
    std::string_view body(text, length);
    if (body.substr(0, byte_order_mark.size()) == byte_order_mark) /* Only later versions skip it. */
        body.remove_prefix(byte_order_mark.size());
    if (body.size() > parser.capacity() && parser.allocate(body.size(), most_depth))
        return false;
    return !parser.parse(body.data(), body.size()).error();
}

json_t *json_document_find(const char *pointer, size_t length, size_t most_items) {
    element value = parser.doc.root();
    for (std::string_view rest(pointer, length); !rest.empty();) {
        std::string_view token = rest.substr(1, rest.find('/', 1) - 1);
        if (!descend(value, token))
            return nullptr;
        rest.remove_prefix(1 + token.size());
    }
    return copy(value, most_items);
}
