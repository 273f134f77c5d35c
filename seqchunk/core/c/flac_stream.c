/* The bytes of a FLAC file, and its metadata. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "flac.h"

/* A file is a signature, blocks of metadata of which the first is the stream info, and packets. */
enum { SIGNATURE_BYTES = 4, BLOCK_HEAD_BYTES = 4, STREAM_INFO_BYTES = 34 };
enum { STREAM_INFO = 0, APPLICATION = 2, SEEK_TABLE = 3, TAGS = 4, CUE_SHEET = 5, PICTURE = 6 };
enum { IS_LAST_BLOCK = 0x80, APPLICATION_ID_BYTES = 4, PICTURE_HEAD_BYTES = 1024 };
enum { FEWEST_BITS = 8, MOST_BITS = 24, LONGEST_PACKET = 65535 };
/* The usual metadata fits in one such read, with its 8 KiB of padding. */
enum { METADATA_READ = 10 << 10 };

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
    return has_usual_bits && facts->rate && facts->length ? DONE : DECLINED;
}

static int64_t little_endian_at(const byte *data)
{
    return __builtin_bswap32((uint32_t)flac_number_at(data, 4));
}

/* Tags are a text, a count, and so many more texts. Each text has its size before it. */
static bool tags_are_sound(const byte *tags, int64_t size)
{
    if (size < 4 || little_endian_at(tags) > size - 8)
        return false;
    int64_t position = 4 + little_endian_at(tags);
    int64_t count = little_endian_at(tags + position);
    for (position += 4; count > 0 && position + 4 <= size; count--)
        position += 4 + little_endian_at(tags + position);
    return count == 0 && position == size;
}

/* A picture is its type, two texts, four numbers, and the image. Each text and the image has its
 * size before it. Only the first `held` bytes are looked at. */
static bool picture_is_sound(const byte *picture, int64_t held, int64_t size)
{
    static const int BYTES_BEFORE_EACH_SIZE[] = {4, 0, 16};
    int64_t position = 0;
    for (int n = 0; n < 3; n++) {
        position += BYTES_BEFORE_EACH_SIZE[n];
        if (position + 4 > held)
            return false;
        position += 4 + (int64_t)flac_number_at(picture + position, 4);
    }
    return position == size;
}

/* Gives DECLINED for a block that libsndfile might refuse. It skips the types not named here. */
static int check_block(Stream *stream, int type, int64_t start, int64_t size)
{
    bool is_first = start == SIGNATURE_BYTES + BLOCK_HEAD_BYTES;
    if (type > PICTURE || type == CUE_SHEET || (type == STREAM_INFO && !is_first))
        return DECLINED;
    if (type == APPLICATION)
        return size < APPLICATION_ID_BYTES ? DECLINED : DONE;
    if (type == SEEK_TABLE)
        return size == 0 || size % SEEK_POINT_BYTES ? DECLINED : DONE;
    if (type != TAGS && type != PICTURE)
        return DONE;
    int64_t held = type == TAGS ? size : least(size, PICTURE_HEAD_BYTES);
    int status = flac_cover(stream, start, held, held + METADATA_READ);
    if (status != DONE)
        return status;
    const byte *block = flac_bytes_at(stream, start);
    bool is_sound = type == TAGS ? tags_are_sound(block, size) : picture_is_sound(block, held, size);
    return is_sound ? DONE : DECLINED;
}

static int skip_metadata(Stream *stream, bool is_strict)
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
        status = is_strict ? check_block(stream, type, start, size) : DONE;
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

/* Reads the metadata, of which a decode needs only the sizes. Whatever it gives, `flac_close` must follow. */
int flac_open(Input *input, bool is_strict, Stream *stream)
{
    *stream = (Stream){.input = input};
    int status = read_stream_info(stream);
    return status == DONE ? skip_metadata(stream, is_strict) : status;
}

void flac_close(Stream *stream) { free(stream->window); }
