#include "admin/page.h"

#include "base/macros.h"

static const unsigned char document[] = {
#include "admin/index.html.h"
};
static const unsigned char style[] = {
#include "admin/style.css.h"
};
static const unsigned char icon[] = {
#include "admin/icon.svg.h"
};
static const unsigned char main_script[] = {
#include "admin/main.js.h"
};
static const unsigned char backends_script[] = {
#include "admin/backends.js.h"
};
static const unsigned char charts_script[] = {
#include "admin/charts.js.h"
};
static const unsigned char view_script[] = {
#include "admin/view.js.h"
};

#define BYTES(array)                                                                                         \
    { (const char *)(array), sizeof(array) }
#define SCRIPT "text/javascript; charset=utf-8"

const struct page_file page_document = {"/status", "text/html; charset=utf-8", BYTES(document)};

static const struct page_file files[] = {
    {"/page/style.css", "text/css; charset=utf-8", BYTES(style)},
    {"/page/icon.svg", "image/svg+xml", BYTES(icon)},
    {"/page/main.js", SCRIPT, BYTES(main_script)},
    {"/page/backends.js", SCRIPT, BYTES(backends_script)},
    {"/page/charts.js", SCRIPT, BYTES(charts_script)},
    {"/page/view.js", SCRIPT, BYTES(view_script)},
};

const struct page_file *page_find(struct slice path) {
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (slice_equals(path, slice_of(files[i].path)))
            return &files[i];
    return NULL;
}
