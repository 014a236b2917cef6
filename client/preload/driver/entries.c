#include "client/preload/driver/entries.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/preload/common/libcupj.h"
#include "client/preload/common/loader.h"
#include "client/preload/common/report.h"
#include "client/preload/driver/compiles.h"
#include "util/dynamic.h"

/* Raise this with a fix that could change what is stored. */
#define KEY_VERSION "1"
#define OUTPUT "entry"

/* While one of its threads waits, a process may be unable to store what the others compile. */
#define WAIT_BESIDE_OTHERS_MS 500
/* cuFFT looks up some entries for every plan. */
#define MOST_REMEMBERED_BYTES (16 * MIB)

static void add_gpu_models(struct buffer *key)
{
    glob_t files = {0};
    glob("/proc/driver/nvidia/gpus/*/information", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct buffer text = {0};
        buffer_read_file(&text, files.gl_pathv[i], 64 * KIB);
        struct bytes lines = buffer_bytes(&text);
        text.size = bytes_take_line(&lines).size;
        if (!bytes_contain(buffer_bytes(key), buffer_text(&text)))
            buffer_add_string(key, buffer_text(&text));
        buffer_free(&text);
    }
    globfree(&files);
}

static cupj_action *new_action(const char *name, const void *caller)
{
    static struct buffer gpus;
    lock();
    if (!gpus.size) {
        buffer_add_string(&gpus, KEY_VERSION);
        add_gpu_models(&gpus);
    }
    unlock();
    char driver[BUILD_ID_SIZE];
    build_id_at(caller, driver);
    const struct libcupj *cupj = libcupj();
    cupj_action *action = cupj->action_new(cupj->client, ENTRY_KIND, name);
    cupj->action_add_key(action, gpus.data, gpus.size);
    cupj->action_add_key(action, driver, strlen(driver));
    cupj->action_add_key(action, name, ENTRY_NAME_LENGTH);
    return action;
}

/* What this process has been served or has made. The driver would find it in its folder. */

struct remembered {
    struct remembered *next;
    char name[ENTRY_NAME_LENGTH];
    size_t size;
    char data[];
};

static struct remembered *_Atomic remembered;

/* The newest of a name counts. None is freed, so readers need no lock. */
static void remember(const char *name, struct bytes bytes)
{
    static size_t total;
    lock();
    bool fits = total + bytes.size <= MOST_REMEMBERED_BYTES;
    struct remembered *entry = fits ? malloc(sizeof *entry + bytes.size) : NULL;
    if (entry) {
        *entry = (struct remembered){remembered, .size = bytes.size};
        memcpy(entry->name, name, ENTRY_NAME_LENGTH);
        memcpy(entry->data, bytes.data, bytes.size);
        remembered = entry;
        total += bytes.size;
    }
    unlock();
}

/* Reading. */

/* The stream has a copy, with room for the NUL that fmemopen() adds. */
static FILE *stream_of(struct bytes bytes)
{
    FILE *stream = fmemopen(NULL, bytes.size + 1, "w+");
    if (stream) {
        fwrite(bytes.data, 1, bytes.size, stream);
        rewind(stream);
    }
    return stream;
}

FILE *entries_read(const char *name, const void *caller)
{
    const void *frame = __builtin_frame_address(0);
    compiles_note_look_up(frame);
    for (const struct remembered *entry = remembered; entry; entry = entry->next)
        if (memcmp(entry->name, name, ENTRY_NAME_LENGTH) == 0)
            return stream_of((struct bytes){entry->data, entry->size});
    if (compiles_have(name))
        return NULL;

    const struct libcupj *cupj = libcupj();
    cupj_action *action = new_action(name, caller);
    cupj->action_set_lease(action, COMPILE_LEASE_MS);
    int wait_ms = compiles_on_other_threads() ? WAIT_BESIDE_OTHERS_MS : LONGEST_COMPILE_MS;
    struct bytes entry = {0};
    if (cupj->action_lookup(action, wait_ms) == CUPJ_OK &&
        !(entry.data = cupj->action_output(action, OUTPUT, &entry.size)))
        cupj->action_reject(action);
    if (!entry.data) {
        compiles_add(name, action, frame);
        return NULL;
    }
    remember(name, entry);
    FILE *stream = stream_of(entry);
    compiles_end(action, name, NULL);
    return stream;
}

/* Writing. */

struct writing {
    FILE *file;
    const void *caller;
    char path[];
};

/* Each fclose() looks here, and must take no lock. The driver writes one entry at a time. */
static FILE *_Atomic open_stream;
static struct writing *open_writing;

FILE *entries_write(const char *path, const void *caller, FILE *file)
{
    size_t size = strlen(path) + 1;
    struct writing *writing = malloc(sizeof *writing + size);
    FILE *stream = writing ? fdopen(memfd_create("entry", MFD_CLOEXEC), "wb") : NULL, *none = NULL;
    if (stream && atomic_compare_exchange_strong(&open_stream, &none, stream)) {
        *writing = (struct writing){file, caller};
        memcpy(writing->path, path, size);
        open_writing = writing;
        return stream;
    }
    if (stream)
        fclose(stream);
    free(writing);
    return NULL;
}

/* The driver also stores what has not missed in cupj: under $CUDA_FORCE_PTX_JIT, and when it has
 * refused an entry. What cupj has is then replaced. */
static void store(const char *name, const void *caller, struct bytes entry)
{
    const struct libcupj *cupj = libcupj();
    cupj_action *action = compiles_take(name);
    if (!action) {
        cupj->action_set_lease(action = new_action(name, caller), 0);
        if (cupj->action_lookup(action, -1) == CUPJ_OK)
            cupj->action_reject(action);
    }
    remember(name, entry);
    cupj->action_add_output(action, OUTPUT, entry.data, entry.size);
    cupj->action_store(action);
    compiles_end(action, name, NULL);
}

int entries_close(FILE *stream, int (*next)(FILE *))
{
    if (!stream || stream != open_stream)
        return next(stream);
    struct writing *writing = open_writing;
    open_stream = NULL;
    struct buffer entry = {0};
    bool is_whole = fflush(stream) == 0 && !ferror(stream) &&
                    lseek(fileno(stream), 0, SEEK_SET) == 0 &&
                    buffer_read(&entry, fileno(stream), SIZE_MAX);
    next(stream);
    bool is_written = is_whole;
    if (writing->file) {
        is_written &= bytes_write(fileno(writing->file), buffer_bytes(&entry));
        is_written &= next(writing->file) == 0;
    }
    int cause = errno;
    if (writing->file && !is_written)
        unlink(writing->path); /* a cut entry would hide cupj's */
    if (is_whole)
        store(writing->path + strlen(writing->path) - ENTRY_NAME_LENGTH, writing->caller,
              buffer_bytes(&entry));
    buffer_free(&entry);
    free(writing);
    errno = cause;
    return is_written ? 0 : EOF;
}
