#include "base/buffer.h"
#include "suite.h"

START_TEST(bytes_leave_in_the_order_that_they_came) {
    struct buffer buffer = {0};
    unsigned seed = 1;
    size_t added = 0, removed = 0;
    for (int step = 0; step < 2000; step++) {
        size_t length = (size_t)rand_r(&seed) % 5000;
        char *out = buffer_reserve(&buffer, length);
        while (length--)
            *out++ = (char)(added++ % 251);
        buffer_commit(&buffer, out);

        struct slice front = slice_first(buffer_bytes(&buffer), (size_t)rand_r(&seed) % 5200);
        bool in_order = true;
        for (size_t i = 0; i < front.length; i++)
            in_order &= front.data[i] == (char)(removed++ % 251);
        buffer_consume(&buffer, front.length);
        ck_assert(in_order && buffer_length(&buffer) == added - removed);
        ck_assert(buffer_length(&buffer) || !buffer.block);
    }
    buffer_clear(&buffer);
}

START_TEST(formatted_text_may_be_of_any_length) {
    struct buffer buffer = {0};
    for (int width = 250; width < 5000; width += width < 260 ? 1 : 1000) {
        buffer_format(&buffer, "%*d", width, 7);
        ck_assert(buffer_length(&buffer) == (size_t)width && buffer.block[width - 1] == '7');
        buffer_clear(&buffer);
    }
}

RUN_TESTS("buffer", bytes_leave_in_the_order_that_they_came, formatted_text_may_be_of_any_length)
