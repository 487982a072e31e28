#include "config/faults.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

static bool stands_after(const struct fault *a, const struct fault *b) {
    if (strcmp(a->file, b->file) != 0)
        return false;
    return a->place.line != b->place.line ? a->place.line > b->place.line : a->place.column > b->place.column;
}

PRINTF_LIKE(4, 0)
static void insert(struct faults *faults, const char *file, struct fault fault, const char *format,
                   va_list values) {
    size_t *of_its_kind = fault.is_warning ? &faults->warnings : &faults->errors;
    if (++*of_its_kind > FAULTS_KEPT)
        return;
    fault.file = text_copy(fault.place.file ? fault.place.file : file);
    fault.place.file = NULL;
    memory_check(vasprintf(&fault.message, format, values) < 0 ? NULL : fault.message);

    faults->items = memory_resize(faults->items, faults->count + 1, sizeof fault);
    size_t at = faults->count++;
    for (; at > 0 && stands_after(&faults->items[at - 1], &fault); at--)
        faults->items[at] = faults->items[at - 1];
    faults->items[at] = fault;
}

void faults_add(struct faults *faults, const char *file, struct config_place place, const char *format, ...) {
    va_list values;
    va_start(values, format);
    insert(faults, file, (struct fault){.place = place}, format, values);
    va_end(values);
}

void faults_warn(struct faults *faults, const char *file, struct config_place place, const char *format,
                 ...) {
    va_list values;
    va_start(values, format);
    insert(faults, file, (struct fault){.place = place, .is_warning = true}, format, values);
    va_end(values);
}

void faults_print(const struct faults *faults, struct buffer *out) {
    for (size_t i = 0; i < faults->count; i++) {
        const struct fault *fault = &faults->items[i];
        buffer_format(out, "%s:", fault->file);
        if (fault->place.line)
            buffer_format(out, "%u:%u:", fault->place.line, fault->place.column);
        buffer_format(out, " %s%s\n", fault->is_warning ? "warning: " : "", fault->message);
    }
    size_t left_out = faults->errors + faults->warnings - faults->count;
    if (left_out)
        buffer_format(out, "%s: and %zu more\n", faults->items[0].file, left_out);
}

void faults_clear(struct faults *faults) {
    for (size_t i = 0; i < faults->count; i++) {
        free(faults->items[i].file);
        free(faults->items[i].message);
    }
    free(faults->items);
    *faults = (struct faults){0};
}
