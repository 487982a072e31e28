/* Finds a key that depends on the body. A small body is read on the spot. A large one would hold up the
 * worker's other requests, so a helper thread reads it: one at a time for each worker, which bounds the
 * parsers' memory. */
#include "io/loop.h"
#include "proxy/coding.h"
#include "proxy/exchange.h"
#include "proxy/json_document.h"

enum { ON_THE_SPOT_MAX = 256 * KIB };

/* It owns all that the helper reads, since its exchange may end meanwhile. */
struct key_job {
    struct list link; /* In the thread's list, until it starts. */
    uv_work_t work;
    struct exchange *exchange; /* NULL once that has ended. */
    struct routing_lease *lease;
    const struct pool_config *config;
    struct head *request;
    struct ip client;
    struct request_body body;
    struct key key;
    enum decoding result;
};

static _Thread_local struct {
    struct list waiting;
    bool is_busy;
} jobs;

/* With a `limit` of JSON_BODY_MAX, a body that is larger gives no JSON value, and the result is DECODED. */
static enum decoding read_key(struct key *key, const struct pool_config *config, const struct head *request,
                              const struct ip *client, struct slice body, size_t limit) {
    struct decoded decoded;
    enum decoding result = decode_body(&decoded, request, body, limit);
    if (result == DECODING_TOO_LARGE && limit == JSON_BODY_MAX) {
        result = DECODED;
        decoded.text = SLICE_EMPTY;
    }
    if (result == DECODED)
        key_extract(key, config, &(struct key_input){request, client, &decoded.text});
    decoded_free(&decoded);
    return result;
}

static void conclude(struct exchange *exchange, enum decoding result) {
    size_t size = exchange->key.bytes.capacity;
    if (result != DECODED || !body_budget_grow(0, size, false)) {
        exchange_refuse_body(exchange);
        return;
    }
    exchange->key_charge = size;
    exchange_place(exchange);
}

/* ---- On a helper thread ---- */

static void run_job(uv_work_t *work) {
    struct key_job *job = CONTAINER_OF(work, struct key_job, work);
    job->result =
        read_key(&job->key, job->config, job->request, &job->client, body_from(&job->body, 0), JSON_BODY_MAX);
    json_document_forget();
    block_free_spares();
}

/* ---- On the worker ---- */

static void free_job(struct key_job *job) {
    body_free(&job->body);
    key_clear(&job->key);
    head_free(job->request);
    routing_lease_release(job->lease);
    free(job);
}

static void start_next_job(void);

static void on_job_done(uv_work_t *work, int status) {
    struct key_job *job = CONTAINER_OF(work, struct key_job, work);
    struct exchange *exchange = job->exchange;
    enum decoding result = job->result;
    if (exchange) {
        exchange->key_job = NULL;
        exchange->body = job->body;
        exchange->key = job->key;
        job->body = (struct request_body){0};
        job->key = (struct key){0};
    }
    free_job(job);
    jobs.is_busy = false;
    start_next_job();
    if (exchange)
        conclude(exchange, result);
}

static void start_next_job(void) {
    struct list *link = jobs.is_busy ? NULL : list_pop(&jobs.waiting);
    if (!link)
        return;
    jobs.is_busy = true;
    uv_queue_work(loop_uv(), &CONTAINER_OF(link, struct key_job, link)->work, run_job, on_job_done);
}

static void add_job(struct exchange *exchange) {
    struct key_job *job = exchange->key_job = memory_new(1, sizeof *job);
    *job = (struct key_job){.exchange = exchange,
                            .lease = exchange->lease,
                            .config = exchange->config,
                            .request = head_clone(exchange->request),
                            .client = exchange->origin.client,
                            .body = exchange->body};
    job->lease->users++;
    exchange->body = (struct request_body){.length = job->body.length, .ended = true};
    if (!list_is_linked(&jobs.waiting))
        list_init(&jobs.waiting);
    list_append(&jobs.waiting, &job->link);
    start_next_job();
}

void key_job_abandon(struct key_job *job) {
    job->exchange = NULL;
    if (!list_is_linked(&job->link))
        return;
    list_remove(&job->link);
    free_job(job);
}

void exchange_place_by_body(struct exchange *exchange) {
    struct slice body = exchange->body.ended ? body_from(&exchange->body, 0) : SLICE_EMPTY;
    enum decoding result = body.length > ON_THE_SPOT_MAX
                               ? DECODING_TOO_LARGE
                               : read_key(&exchange->key, exchange->config, exchange->request,
                                          &exchange->origin.client, body, ON_THE_SPOT_MAX);
    if (result == DECODING_TOO_LARGE)
        add_job(exchange);
    else
        conclude(exchange, result);
}
