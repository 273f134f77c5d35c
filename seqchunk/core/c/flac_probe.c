/* Checks a FLAC file that is being opened. It passes only what the probe in Python would pass. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "flac.h"

enum { STREAM_INFO_START = 8, APPLICATION_ID_BYTES = 4, PICTURE_HEAD_BYTES = 1024 };
/* The end of a file may hold tags. */
enum { SPARE_TAIL = 1 << 10, LARGEST_TAIL = 1 << 20, USUAL_TAIL = 1 << 16 };
/* These are as in sources/audio/flac.py. */
enum { SHORT_AUDIO = 1 << 16, SHORT_AUDIO_WITHOUT_SIZES = 1 << 20 };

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
    if (type > PICTURE || type == CUE_SHEET || (type == STREAM_INFO && start != STREAM_INFO_START))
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
    if (type == TAGS)
        return tags_are_sound(block, size) ? DONE : DECLINED;
    return picture_is_sound(block, held, size) ? DONE : DECLINED;
}

/* Moves `position` back to the head before it, of whatever stream, if the window holds one. */
static bool previous_head(const Stream *stream, int64_t *position, Head *head)
{
    int64_t earliest = most(stream->start, stream->audio_start);
    while (--*position >= earliest)
        if (*flac_bytes_at(stream, *position) == 0xFF && flac_read_head(stream, *position, head))
            return true;
    return false;
}

/* If more bytes precede a packet than those before it can take, two files were joined. */
static bool is_in_its_place(const Stream *stream, int64_t position, const Head *head)
{
    if (head->first == 0)
        return position == stream->audio_start;
    if (!stream->fixed_length || !stream->largest_packet)
        return true;
    int64_t packets_before = head->first / stream->fixed_length;
    return position - stream->audio_start <= packets_before * stream->largest_packet;
}

/* Checks the CRCs of two packets or one, which must follow each other from `position` to `last`. */
static int check_packets(Stream *stream, int64_t position, const Head *head, int64_t last_position,
                         const Head *last)
{
    Subframe subframes[LANES];
    int length = (int)most(head->length, last->length);
    void *room = flac_make_room(subframes, stream->facts.channels, length);
    int status = room ? DONE : ENOMEM;
    if (status == DONE && position != last_position)
        status = flac_read_packet(stream, &position, head, 0, subframes);
    if (status == DONE && position != last_position)
        status = DAMAGED;
    if (status == DONE)
        status = flac_read_packet(stream, &position, last, 0, subframes);
    free(room);
    return status;
}

/* Checks that the last two heads in a file are those of its last frames, and have sound packets. */
static int check_end(Stream *stream)
{
    int64_t size = stream->input->size;
    int64_t tail = stream->largest_packet ? 2 * stream->largest_packet + SPARE_TAIL : USUAL_TAIL;
    tail = least(least(tail, LARGEST_TAIL), size - stream->audio_start);
    int status = flac_cover(stream, size - tail, tail, tail);
    if (status != DONE)
        return status;
    Head last;
    int64_t last_position = size;
    int64_t length = stream->facts.length;
    if (!previous_head(stream, &last_position, &last) || last.is_foreign || last.first >= length
        || last.first + last.length < length)
        return DAMAGED;
    Head head = last;
    int64_t position = last_position;
    if (last.first > 0 && (!previous_head(stream, &position, &head) || head.is_foreign
                           || head.first + head.length != last.first))
        return DAMAGED;
    if (!is_in_its_place(stream, position, &head))
        return DAMAGED;
    return check_packets(stream, position, &head, last_position, &last);
}

/* Two short files of one length can pass `is_in_its_place`, and so can any two that do not state
 * their largest packet. Short audio is therefore searched for the start of another file. */
static int check_for_a_second_file(Stream *stream)
{
    int64_t size = stream->input->size - stream->audio_start;
    if (size > (stream->largest_packet ? SHORT_AUDIO : SHORT_AUDIO_WITHOUT_SIZES))
        return DONE;
    int status = flac_cover(stream, stream->audio_start, size, size);
    if (status != DONE)
        return status;
    const byte *next = flac_bytes_at(stream, stream->audio_start);
    const byte *end = next + size;
    for (; (next = memchr(next, 'f', end - next)); next++)
        if (flac_is_start_of_file(next))
            return DAMAGED;
    return DONE;
}

int flac_probe(Input *input, FlacFacts *facts)
{
    Stream stream;
    int status = flac_open(input, check_block, &stream);
    /* libsndfile must be able to stand in for the core, and it reads no other depths. */
    if (status == DONE && (stream.facts.bits % 8 || stream.facts.length == 0))
        status = DECLINED;
    if (status == DONE)
        status = flac_check_first_head(&stream);
    if (status == DONE)
        status = check_for_a_second_file(&stream);
    if (status == DONE)
        status = check_end(&stream);
    *facts = stream.facts;
    flac_close(&stream);
    return status == DAMAGED ? DECLINED : status;
}
