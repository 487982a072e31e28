#include "server/handover.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"

bool handover_create(struct handover *handover) {
    int fd = memfd_create("ringway-handover", MFD_CLOEXEC);
    *handover = (struct handover){0};
    if (fd >= 0)
        *handover = (struct handover){memory_check(fdopen(fd, "w")), json_object()};
    return fd >= 0;
}

json_t *handover_add_bytes(struct handover *handover, const void *bytes, size_t size) {
    json_t *note = json_pack("[II]", (json_int_t)ftell(handover->file), (json_int_t)size);
    fwrite(bytes, 1, size, handover->file);
    return note;
}

bool handover_seal(struct handover *handover) {
    long record_offset = ftell(handover->file);
    return json_dumpf(handover->record, handover->file, JSON_COMPACT) == 0 && fflush(handover->file) == 0 &&
           !ferror(handover->file) && lseek(fileno(handover->file), record_offset, SEEK_SET) >= 0;
}

bool handover_open(struct handover *handover, int fd) {
    handover->file = fdopen(fd, "r");
    handover->record = handover->file ? json_loadf(handover->file, 0, NULL) : NULL;
    return handover->record;
}

bool handover_read_bytes(const struct handover *handover, const json_t *note, void *out, size_t size) {
    json_int_t offset = json_integer_value(json_array_get(note, 0));
    return json_integer_value(json_array_get(note, 1)) == (json_int_t)size &&
           pread(fileno(handover->file), out, size, offset) == (ssize_t)size;
}

void handover_close(struct handover *handover) {
    if (handover->file)
        fclose(handover->file);
    json_decref(handover->record);
    *handover = (struct handover){0};
}
