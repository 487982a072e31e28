/* Browsers keep these cookies, so the format is frozen. */
#include "pool/pin.h"

#include <xxhash.h>

#include "base/random.h"

enum { NONCE_DIGITS = 16, TAG_DIGITS = 12, TRIES = 256 };

#define MARK SLICE("0002")

static uint64_t tag_of(uint64_t nonce, const char *backend_name) {
    return XXH3_64bits_withSeed(backend_name, strlen(backend_name), nonce) >> (64 - 4 * TAG_DIGITS);
}

static bool read_hex(struct slice digits, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < digits.length; i++) {
        char digit = digits.data[i];
        if ((digit < '0' || digit > '9') && (digit < 'a' || digit > 'f'))
            return false;
        *number = *number << 4 | (uint64_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    return true;
}

bool pin_read(struct slice cookie, struct pin *pin) {
    return cookie.length == PIN_LENGTH && slice_starts_with(slice_after(cookie, NONCE_DIGITS), MARK) &&
           read_hex(slice_first(cookie, NONCE_DIGITS), &pin->nonce) &&
           read_hex(slice_after(cookie, PIN_LENGTH - TAG_DIGITS), &pin->tag);
}

bool pin_names(const struct pin *pin, const char *backend_name) {
    return pin->tag == tag_of(pin->nonce, backend_name);
}

void pin_write(char cookie[static PIN_LENGTH], struct slice earlier, const char *backend_name,
               const struct ringway_placement *placement, size_t member) {
    const unsigned fresh_bits = 4 * (NONCE_DIGITS - PIN_KEPT_LENGTH);
    uint64_t nonce, kept;
    random_secret(&nonce, sizeof nonce);
    if (earlier.length == PIN_LENGTH && read_hex(slice_first(earlier, PIN_KEPT_LENGTH), &kept))
        nonce = kept << fresh_bits | nonce % ((1U << fresh_bits) - TRIES);
    for (unsigned tries = 1;; tries++, nonce++) {
        put_hex(put_slice(put_hex(cookie, nonce, NONCE_DIGITS), MARK), tag_of(nonce, backend_name),
                TAG_DIGITS);
        if (tries == TRIES || member == RINGWAY_NONE ||
            ringway_owner(placement, cookie, PIN_LENGTH) == member)
            return;
    }
}
