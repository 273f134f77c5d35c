/* The bytes of a FLAC file, and its metadata. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "flac.h"

/* A file is a signature, blocks of metadata of which the first is the stream info, and packets. */
enum { SIGNATURE_BYTES = 4, BLOCK_HEAD_BYTES = 4, STREAM_INFO_BYTES = 34 };
enum { IS_LAST_BLOCK = 0x80 };
enum { FEWEST_BITS = 8, MOST_BITS = 24, LONGEST_PACKET = 65535 };

/* Gives the big-endian number in `size` bytes. */
uint64_t flac_number_at(const byte *data, int size)
{
    uint64_t number = 0;
    for (int n = 0; n < size; n++)
        number = number << 8 | data[n];
    return number;
}

/* Makes the window hold `needed` bytes from a position on, or as many as the file has. If that
 * takes a read, it holds `wished` bytes afterwards. Bytes that it has are not read again. */
int flac_cover(Stream *stream, int64_t position, int64_t needed, int64_t wished)
{
    int64_t left = stream->input->size - position;
    if (left < 0)
        return DAMAGED;
    bool starts_within = stream->window && position >= stream->start && position <= stream->stop;
    if (starts_within && position + least(needed, left) <= stream->stop)
        return DONE;
    int64_t size = least(most(needed, wished), left);
    int64_t kept = starts_within ? stream->stop - position : 0;
    byte *window = stream->window;
    if (size + WINDOW_PADDING > stream->capacity) {
        window = malloc(size + WINDOW_PADDING);
        if (!window)
            return ENOMEM;
        stream->capacity = size + WINDOW_PADDING;
    }
    if (kept)
        memmove(window, flac_bytes_at(stream, position), kept);
    if (window != stream->window)
        free(stream->window);
    stream->window = window;
    stream->start = stream->stop = position;
    int status = input_read(stream->input, position + kept, size - kept, window + kept);
    if (status == DONE)
        stream->stop += size;
    memset(window + (stream->stop - position), 0, WINDOW_PADDING);
    return status;
}

/* Gives whether these bytes are the signature and the head of the stream info. */
bool flac_is_start_of_file(const byte *data)
{
    const byte *block = data + SIGNATURE_BYTES;
    return !memcmp(data, "fLaC", SIGNATURE_BYTES) && (*block & ~IS_LAST_BLOCK) == STREAM_INFO
        && flac_number_at(block + 1, 3) == STREAM_INFO_BYTES;
}

static int read_stream_info(Stream *stream)
{
    int size = SIGNATURE_BYTES + BLOCK_HEAD_BYTES + STREAM_INFO_BYTES;
    if (stream->input->size < size)
        return DECLINED;
    int status = flac_cover(stream, 0, size, METADATA_READ);
    if (status != DONE)
        return status;
    if (!flac_is_start_of_file(stream->window))
        return DECLINED;

    const byte *info = stream->window + SIGNATURE_BYTES + BLOCK_HEAD_BYTES;
    int fewest_frames = (int)flac_number_at(info, 2);
    int most_frames = (int)flac_number_at(info + 2, 2);
    stream->fixed_length = fewest_frames == most_frames ? most_frames : 0;
    stream->longest_packet = stream->fixed_length ? most_frames : LONGEST_PACKET;
    stream->largest_packet = (int64_t)flac_number_at(info + 7, 3);
    /* These fields have 20, 3, 5 and 36 bits. */
    uint64_t fields = flac_number_at(info + 10, 8);
    FlacFacts *facts = &stream->facts;
    facts->rate = (int64_t)(fields >> 44);
    facts->channels = (int)(fields >> 41 & 7) + 1;
    facts->bits = (int)(fields >> 36 & 31) + 1;
    facts->length = (int64_t)(fields & ((1ULL << 36) - 1));
    bool has_usual_bits = facts->bits >= FEWEST_BITS && facts->bits <= MOST_BITS;
    return has_usual_bits && facts->rate ? DONE : DECLINED;
}

static int skip_metadata(Stream *stream, CheckBlock *check_block)
{
    int64_t position = SIGNATURE_BYTES;
    for (bool is_last = false; !is_last;) {
        int status = flac_cover(stream, position, BLOCK_HEAD_BYTES, METADATA_READ);
        if (status != DONE)
            return status;
        const byte *block = flac_bytes_at(stream, position);
        int type = *block & ~IS_LAST_BLOCK;
        is_last = *block & IS_LAST_BLOCK;
        int64_t start = position + BLOCK_HEAD_BYTES;
        int64_t size = (int64_t)flac_number_at(block + 1, 3);
        position = start + size;
        if (position >= stream->input->size)
            return DECLINED;
        status = check_block ? check_block(stream, type, start, size) : DONE;
        if (status != DONE)
            return status;
        if (type == SEEK_TABLE) {
            stream->table_start = start;
            stream->table_size = size;
        }
    }
    stream->audio_start = position;
    return DONE;
}

/* Reads the metadata. `check_block` may be NULL. Whatever this gives, `flac_close` must follow. */
int flac_open(Input *input, CheckBlock *check_block, Stream *stream)
{
    *stream = (Stream){.input = input};
    int status = read_stream_info(stream);
    return status == DONE ? skip_metadata(stream, check_block) : status;
}

void flac_close(Stream *stream) { free(stream->window); }
