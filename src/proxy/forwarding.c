#include "proxy/forwarding.h"

#include "base/block.h"
#include "http/grpc.h"
#include "http/reply.h"

/* ---- A head that is being edited ---- */

enum { ADDED_FIELDS_MAX = 8 };

struct draft {
    struct head head;
    size_t size;
};

static size_t fields_added(const struct edits_config *edits) {
    return edits->set.count + edits->add.count;
}

/* It has room for the original's fields, ringway's own and `more`, and holds none yet. */
static struct draft start_draft(const struct head *original, size_t more) {
    struct draft draft = {*original,
                          (original->fields.count + ADDED_FIELDS_MAX + more) * sizeof(struct field)};
    draft.head.fields = (struct fields){block_take(draft.size), 0};
    return draft;
}

static void copy_fields(struct draft *draft, struct fields fields) {
    draft->head.fields.count = fields.count;
    if (fields.count)
        memcpy(draft->head.fields.items, fields.items, fields.count * sizeof(struct field));
}

static void remove_named(struct fields *fields, struct slice name,
                         bool (*matches)(struct slice, struct slice)) {
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!matches(fields->items[i].name, name))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

static void set_field(struct head *head, struct slice name, struct slice value) {
    enum field_kind kind = field_kind_of(name);
    remove_named(&head->fields, name, slice_equals_nocase);
    fields_add(&head->fields, name, value, kind);
    if (kind == FIELD_HOST)
        head->host = value;
}

static void apply_removals(struct head *head, const struct edits_config *edits) {
    for (size_t i = 0; i < edits->remove.count; i++)
        remove_named(&head->fields, edits->remove.items[i], slice_equals_nocase);
}

/* A template that expands to nothing adds no field. */
static void apply_edits(struct head *head, const struct edits_config *edits, const struct plan *plan) {
    if (!edits->exist)
        return;
    apply_removals(head, edits);
    FOR_EACH(field, edits->set) {
        struct slice value = plan_text(plan, &field->value);
        if (!template_is_fixed(&field->value) && field_kind_of(field->name) != FIELD_HOST)
            remove_named(&head->fields, field->name, field_name_passes_for);
        if (value.length || template_is_fixed(&field->value))
            set_field(head, field->name, value);
    }
    FOR_EACH(field, edits->add) {
        struct slice value = plan_text(plan, &field->value);
        if (value.length || template_is_fixed(&field->value))
            fields_add(&head->fields, field->name, value, field_kind_of(field->name));
    }
}

static void send_draft(struct stream *stream, struct draft *draft) {
    stream_send_head(stream, &draft->head);
    block_give(draft->head.fields.items, draft->size);
}

/* ---- Requests ---- */

static bool read_hops_left(const struct head *request, uint64_t *hops) {
    if (!slice_equals(request->method, SLICE("OPTIONS")) && !slice_equals(request->method, SLICE("TRACE")))
        return false;
    const struct field *field = fields_find(request->fields, FIELD_MAX_FORWARDS);
    return field && slice_to_number(field->value, hops);
}

bool request_ends_here(const struct head *request) {
    uint64_t hops;
    return read_hops_left(request, &hops) && hops == 0;
}

struct request_edits {
    struct buffer earlier_hops; /* What a trusted proxy sent in X-Forwarded-For. */
    char hops_left[DECIMAL_MAX];
    bool has_host, has_proto, has_forwarded_host;
};

/* Returns whether the field is passed on. */
static bool edit_request_field(struct field *field, const struct head *request, const struct forwarding *how,
                               struct request_edits *edits) {
    bool trusted = how->origin->trusted;
    uint64_t hops;
    switch (field->kind) {
    case FIELD_HOST:
        edits->has_host = field->value.length > 0;
        return edits->has_host;
    case FIELD_EXPECT:
        return !how->answered_expect && request->version != HTTP_1_0;
    case FIELD_MAX_FORWARDS:
        if (read_hops_left(request, &hops))
            field->value = slice_between(edits->hops_left, put_decimal(edits->hops_left, hops - 1));
        return true;
    case FIELD_REQUEST_ID:
        return field->value.length || !how->new_request_id.length;
    case FIELD_FORWARDED_FOR:
        if (trusted && field->value.length) {
            buffer_append(&edits->earlier_hops, field->value);
            buffer_append(&edits->earlier_hops, SLICE(", "));
        }
        return false;
    case FIELD_FORWARDED_PROTO:
        return edits->has_proto = trusted;
    case FIELD_FORWARDED_HOST:
        return edits->has_forwarded_host = trusted;
    case FIELD_FORWARDED_OTHER:
        return trusted;
    case FIELD_FORWARDED_ALIAS:
        return false;
    default:
        return true;
    }
}

void forward_request(struct stream *backend, const struct head *request, const struct forwarding *how) {
    static const struct slice via[] = {{"1.0 ringway", 11}, {"1.1 ringway", 11}, {"2 ringway", 9}};
    const struct route_config *route = how->plan->route;
    struct draft draft = start_draft(request, fields_added(&how->pool->request_headers) +
                                                  fields_added(&route->request_headers));
    struct fields *fields = &draft.head.fields;
    struct request_edits edits = {0};
    for (size_t i = 0; i < request->fields.count; i++) {
        fields->items[fields->count] = request->fields.items[i];
        fields->count += edit_request_field(&fields->items[fields->count], request, how, &edits);
    }

    if (!edits.has_host)
        set_field(&draft.head, SLICE("Host"), slice_of(how->backend_authority));
    buffer_commit(&edits.earlier_hops,
                  put_ip(buffer_reserve(&edits.earlier_hops, IP_TEXT_SIZE), &how->origin->peer));
    fields_add(fields, SLICE("X-Forwarded-For"), buffer_bytes(&edits.earlier_hops), FIELD_FORWARDED_FOR);
    if (!edits.has_proto)
        fields_add(fields, SLICE("X-Forwarded-Proto"), how->origin->secure ? SLICE("https") : SLICE("http"),
                   FIELD_FORWARDED_PROTO);
    if (!edits.has_forwarded_host && edits.has_host)
        fields_add(fields, SLICE("X-Forwarded-Host"), request->host, FIELD_FORWARDED_HOST);
    if (how->new_request_id.length)
        fields_add(fields, SLICE("X-Request-Id"), how->new_request_id, FIELD_REQUEST_ID);
    fields_add(fields, SLICE("Via"), via[request->version], FIELD_OTHER);

    char timeout[GRPC_TIMEOUT_SIZE];
    if (how->timeout_us)
        set_field(&draft.head, GRPC_TIMEOUT,
                  slice_between(timeout, put_grpc_timeout(timeout, how->timeout_us)));
    if (route_changes_target(route))
        draft.head.target = plan_target(how->plan);
    apply_edits(&draft.head, &how->pool->request_headers, how->plan);
    apply_edits(&draft.head, &route->request_headers, how->plan);
    send_draft(backend, &draft);
    buffer_clear(&edits.earlier_hops);
}

void filter_request_trailers(struct fields *trailers, const struct pool_config *pool,
                             const struct route_config *route) {
    FOR_EACH(field, pool->request_headers.set)
        remove_named(trailers, field->name, field_name_passes_for);
    FOR_EACH(field, route->request_headers.set)
        remove_named(trailers, field->name, field_name_passes_for);
}

/* ---- Responses ---- */

static void write_cookie(struct buffer *text, const struct forwarding *how) {
    static const char *const same_site[] = {
        [SAME_SITE_LAX] = "Lax", [SAME_SITE_STRICT] = "Strict", [SAME_SITE_NONE] = "None"};
    const struct sticky_config *sticky = &how->pool->sticky;
    buffer_format(text, "%.*s=%.*s; Path=%s; HttpOnly; SameSite=%s",
                  SLICE_FORMAT(how->plan->key.sticky->name), PIN_LENGTH, how->plan->key.cookie, sticky->path,
                  same_site[sticky->same_site]);
    if (sticky->secure || sticky->same_site == SAME_SITE_NONE || origin_is_https(how->origin, how->request))
        buffer_append(text, SLICE("; Secure"));
    if (sticky->domain)
        buffer_format(text, "; Domain=%s", sticky->domain);
    if (sticky->max_age_ms)
        buffer_format(text, "; Max-Age=%u", (unsigned)(sticky->max_age_ms / 1000));
}

/* Also makes the response private, since a shared cache would hand one client's cookie to every client. */
static void issue_cookie(struct head *head, const struct forwarding *how, struct buffer *text) {
    write_cookie(text, how);
    size_t cookie_length = buffer_length(text);

    buffer_append(text, SLICE("private"));
    for (const struct field *field = head->fields.items; field < head->fields.items + head->fields.count;
         field++) {
        struct slice directives =
            slice_equals_nocase(field->name, SLICE("cache-control")) ? field->value : SLICE_EMPTY;
        for (struct slice directive; list_next_item(&directives, &directive);) {
            bool allows_sharing = slice_equals_nocase(directive, SLICE("public")) ||
                                  slice_equals_nocase(slice_first(directive, 8), SLICE("s-maxage"));
            if (!allows_sharing && !slice_equals_nocase(directive, SLICE("private")))
                buffer_format(text, ", %.*s", SLICE_FORMAT(directive));
        }
    }
    fields_add(&head->fields, SLICE("Set-Cookie"), slice_first(buffer_bytes(text), cookie_length),
               FIELD_OTHER);
    set_field(head, SLICE("Cache-Control"), slice_after(buffer_bytes(text), cookie_length));
}

bool forward_response(struct stream *client, const struct head *response, const struct forwarding *how) {
    const struct pool_config *pool = how->pool;
    const struct route_config *route = how->plan->route;
    struct draft draft =
        start_draft(response, fields_added(&pool->response_headers) + fields_added(&route->response_headers));
    struct buffer cookie_text = {0};
    /* NTLM and Negotiate sign in over several requests on one connection, which a stopped upload would close.
     */
    draft.head.wants_upload = response->status == 401 && how->signs_in;
    copy_fields(&draft, response->fields);

    if (head_is_interim(response)) {
        apply_removals(&draft.head, &pool->response_headers);
        apply_removals(&draft.head, &route->response_headers);
    } else {
        if (response->status != 101 && !fields_find(response->fields, FIELD_DATE))
            fields_add(&draft.head.fields, SLICE("Date"), current_date(), FIELD_DATE);
        if (pool->backend_header)
            set_field(&draft.head, slice_of(pool->backend_header), slice_of(how->backend_name));
        apply_edits(&draft.head, &pool->response_headers, how->plan);
        apply_edits(&draft.head, &route->response_headers, how->plan);
        if (how->sets_cookie)
            issue_cookie(&draft.head, how, &cookie_text);
    }
    send_draft(client, &draft);
    buffer_clear(&cookie_text);
    return head_stops_upload(&draft.head);
}

void send_own_response(struct stream *client, const struct plan *plan, unsigned status, struct fields fields,
                       struct slice body) {
    if (!plan->route || !plan->route->response_headers.exist) {
        reply_send(client, status, fields, body);
        return;
    }
    struct draft draft =
        start_draft(&(struct head){.fields = fields}, fields_added(&plan->route->response_headers));
    copy_fields(&draft, fields);
    apply_edits(&draft.head, &plan->route->response_headers, plan);
    reply_send(client, status, draft.head.fields, body);
    block_give(draft.head.fields.items, draft.size);
}
