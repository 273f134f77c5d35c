/* Decodes a small file in memory with the libsndfile that soundfile has loaded. The core does not
 * link to it: Python hands over the addresses of three functions.
 *
 * Each call has a handle of its own and takes no lock, so threads do not wait for each other and a
 * fork finds nothing held. Opening writes libsndfile's global reason for the last failure, which
 * is never read here. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "decode.h"

/* The types of libsndfile's interface */

typedef struct {
    int64_t frames;
    int rate, channels, format, sections, seekable;
} Info;

typedef struct {
    int64_t (*size)(void *file);
    int64_t (*seek)(int64_t offset, int whence, void *file);
    int64_t (*read)(void *out, int64_t count, void *file);
    int64_t (*write)(const void *data, int64_t count, void *file);
    int64_t (*tell)(void *file);
} Callbacks;

typedef void *OpenVirtual(Callbacks *callbacks, int mode, Info *info, void *file);
typedef int64_t ReadFloats(void *handle, float *out, int64_t frames);
typedef int Close(void *handle);

enum { READ_MODE = 0x10, SAMPLES_SKIPPED_AT_ONCE = 4096 };

/* They are set once. `sf_open_virtual` is set last, so whoever sees it sees the others. */
static OpenVirtual *_Atomic sf_open_virtual;
static ReadFloats *sf_readf_float;
static Close *sf_close;

void sndfile_set_up(uintptr_t open_virtual, uintptr_t readf_float, uintptr_t close)
{
    if (sf_open_virtual || !open_virtual || !readf_float || !close)
        return;
    sf_readf_float = (ReadFloats *)readf_float;
    sf_close = (Close *)close;
    sf_open_virtual = (OpenVirtual *)open_virtual;
}

bool sndfile_is_there(void) { return sf_open_virtual != NULL; }

/* A file in memory. As with a real one, the position may lie past its end. */

typedef struct {
    Bytes bytes;
    int64_t position;
} MemoryFile;

static int64_t size_of_file(void *file) { return ((MemoryFile *)file)->bytes.size; }

static int64_t tell_position(void *file) { return ((MemoryFile *)file)->position; }

static int64_t seek_in_file(int64_t offset, int whence, void *argument)
{
    MemoryFile *file = argument;
    int64_t position = 0;
    if (whence == SEEK_CUR)
        position = file->position;
    else if (whence == SEEK_END)
        position = file->bytes.size;
    if (__builtin_add_overflow(position, offset, &position) || position < 0)
        return -1;
    file->position = position;
    return position;
}

static int64_t read_from_file(void *out, int64_t count, void *argument)
{
    MemoryFile *file = argument;
    int64_t left = file->bytes.size - file->position;
    if (count > left)
        count = left;
    if (count <= 0)
        return 0;
    memcpy(out, file->bytes.data + file->position, count);
    file->position += count;
    return count;
}

/* Decoding */

static bool throw_away(void *handle, int64_t frames, int channels)
{
    float samples[SAMPLES_SKIPPED_AT_ONCE];
    int64_t most = SAMPLES_SKIPPED_AT_ONCE / channels;
    while (frames > 0) {
        int64_t count = frames < most ? frames : most;
        if (count == 0 || sf_readf_float(handle, samples, count) != count)
            return false;
        frames -= count;
    }
    return true;
}

int sndfile_decode(Bytes bytes, int64_t skip, const Span *span)
{
    if (!sndfile_is_there() || span->is_int16 || span->channels < 1 || skip < 0)
        return DECLINED;
    Callbacks callbacks = {size_of_file, seek_in_file, read_from_file, NULL, tell_position};
    MemoryFile file = {bytes, 0};
    Info info = {0};
    void *handle = sf_open_virtual(&callbacks, READ_MODE, &info, &file);
    if (!handle)
        return DECLINED;
    bool is_filled = info.channels == span->channels && info.rate == span->rate
                  && throw_away(handle, skip, info.channels)
                  && sf_readf_float(handle, span->out, span->count) == span->count;
    sf_close(handle);
    return is_filled ? DONE : DECLINED;
}
