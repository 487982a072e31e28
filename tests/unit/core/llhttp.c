/* What http1/parser.c relies on in llhttp beyond its public calls. */
#include <llhttp.h>
#include <string.h>

#include "suite.h"

static int pause_here(llhttp_t *parser) {
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_headers_complete = pause_here, .on_chunk_header = pause_here, .on_message_complete = pause_here};

static llhttp_errno_t feed(llhttp_t *parser, const char *text) {
    return llhttp_execute(parser, text, strlen(text));
}

static void feed_to_pause(llhttp_t *parser, const char *text) {
    ck_assert_int_eq(feed(parser, text), HPE_PAUSED);
    ck_assert_ptr_eq(llhttp_get_error_pos(parser), text + strlen(text));
    llhttp_resume(parser);
}

static llhttp_t after_first_line(void) {
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, &settings);
    ck_assert_int_eq(feed(&parser, "PUT / HTTP/1.1\r\n"), HPE_OK);
    return parser;
}

START_TEST(the_library_and_its_header_agree_on_the_size_of_the_state) {
    struct {
        llhttp_t parser;
        unsigned char behind[256];
    } room;
    memset(&room, 0xff, sizeof room);
    llhttp_init(&room.parser, HTTP_REQUEST, &settings);
    ck_assert_ptr_eq(room.parser.settings, &settings);
    for (size_t i = 0; i < sizeof room.behind; i++)
        ck_assert_int_eq(room.behind[i], 0xff);
}
END_TEST

START_TEST(copies_of_the_state_go_their_own_ways) {
    llhttp_t original = after_first_line(), sized = original, chunked = original, refused = original;
    memset(&original, 0xff, sizeof original);
    ck_assert_int_eq(feed(&sized, "Content-Length: 7\r\n"), HPE_OK);
    ck_assert_int_eq(feed(&refused, "A : b\r\n"), HPE_INVALID_HEADER_TOKEN);
    feed_to_pause(&chunked, "Transfer-Encoding: chunked\r\n\r\n");
    feed_to_pause(&sized, "\r\n");
    ck_assert(chunked.flags & F_CHUNKED);
    ck_assert(!(sized.flags & F_CHUNKED));
}
END_TEST

START_TEST(the_chunked_flag_means_the_last_coding) {
    llhttp_t parser = after_first_line();
    feed(&parser, "Transfer-Encoding: chunkedx\r\n\r\n");
    ck_assert(!(parser.flags & F_CHUNKED));
}
END_TEST

START_TEST(chunks_have_their_sizes_read_even_after_an_offer_to_upgrade) {
    llhttp_t parser = after_first_line();
    feed_to_pause(&parser, "Connection: upgrade\r\nUpgrade: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    feed_to_pause(&parser, "b;x=y\r\n");
    ck_assert_uint_eq(parser.content_length, 11);
    ck_assert_int_eq(feed(&parser, "hello world"), HPE_OK);
    feed_to_pause(&parser, "\r\n0\r\n");
    ck_assert_uint_eq(parser.content_length, 0);
    feed_to_pause(&parser, "Sum: 1\r\n\r\n");
}
END_TEST

RUN_TESTS("llhttp", the_library_and_its_header_agree_on_the_size_of_the_state,
          copies_of_the_state_go_their_own_ways, the_chunked_flag_means_the_last_coding,
          chunks_have_their_sizes_read_even_after_an_offer_to_upgrade)
