#include "base/syntax.h"

enum { TOKEN = 1, HOST = 2 };

static const uint8_t character_uses[256] = {
    ['0' ... '9'] = TOKEN | HOST,
    ['A' ... 'Z'] = TOKEN | HOST,
    ['a' ... 'z'] = TOKEN | HOST,
    ['!'] = TOKEN | HOST,
    ['$'] = TOKEN | HOST,
    ['%'] = TOKEN | HOST,
    ['&'] = TOKEN | HOST,
    ['\''] = TOKEN | HOST,
    ['*'] = TOKEN | HOST,
    ['+'] = TOKEN | HOST,
    ['-'] = TOKEN | HOST,
    ['.'] = TOKEN | HOST,
    ['_'] = TOKEN | HOST,
    ['~'] = TOKEN | HOST,
    ['#'] = TOKEN,
    ['^'] = TOKEN,
    ['`'] = TOKEN,
    ['|'] = TOKEN,
    ['('] = HOST,
    [')'] = HOST,
    [','] = HOST,
    [';'] = HOST,
    ['='] = HOST,
};

static bool consists_of(struct slice text, unsigned use) {
    for (size_t i = 0; i < text.length; i++)
        use &= character_uses[(uint8_t)text.data[i]];
    return use;
}

bool is_token(struct slice text) {
    return text.length && consists_of(text, TOKEN);
}

bool is_target(struct slice text) {
    bool valid = text.length > 0;
    for (size_t i = 0; i < text.length; i++)
        valid &= (uint8_t)text.data[i] > ' ' && text.data[i] != 0x7f && text.data[i] != '#';
    return valid;
}

struct slice host_name(struct slice host) {
    size_t length = host.length;
    while (length && host.data[length - 1] >= '0' && host.data[length - 1] <= '9')
        length--;
    return length && host.data[length - 1] == ':' ? slice_first(host, length - 1) : host;
}

bool is_host_value(struct slice text) {
    struct slice name = host_name(text);
    if (name.length < 3 || name.data[0] != '[' || slice_end(name)[-1] != ']')
        return consists_of(name, HOST);
    for (struct slice rest = {name.data + 1, name.length - 2}; rest.length;)
        if (!consists_of(slice_split(&rest, ':'), HOST))
            return false;
    return true;
}
