/* A PROXY header gives the same client however it is split, and never takes a byte of what follows it. */
#include "base/memory.h"
#include "http/proxy_protocol.h"
#include "target.h"

struct result {
    const char *fault;
    struct ip client;
    size_t used;
};

static struct result parse(const uint8_t *data, size_t size) {
    struct result result = {0};
    char *copy = memcpy(memory_new(size, 1), data, size);
    result.fault = proxy_protocol_parse((struct slice){copy, size}, &result.client, &result.used);
    free(copy);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct result whole = parse(data, size);
    require(whole.used <= size && !(whole.fault && whole.used));
    for (size_t length = 1; length < SMALLER(size, 300); length++) {
        struct result part = parse(data, length);
        require(!part.fault || whole.fault);
        require(part.used == (length >= whole.used ? whole.used : 0));
        require(!part.used || memcmp(&part.client, &whole.client, sizeof part.client) == 0);
    }
    return 0;
}
