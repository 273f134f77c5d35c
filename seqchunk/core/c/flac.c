/* Decodes a span of a FLAC file, and checks a file that is being opened. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "flac.h"

/* A file is read in parts that stay in the cache, but a server is asked for much at once. */
enum { LARGEST_READ = 1 << 17, LARGEST_FETCH = 1 << 24 };
/* A status of this file alone: a first packet is unsound, or a later one has the wrong number. So the
 * head at which the decode began may have been mere audio, or a copy that is out of place. */
enum { MISPLACED = -100 };
/* Each false head may cost a decode of the span, so their number must be limited. */
enum { MOST_FALSE_HEADS = 8 };
/* The end of a file may hold tags. */
enum { SPARE_TAIL = 1 << 10, LARGEST_TAIL = 1 << 20, USUAL_TAIL = 1 << 16 };
/* These are as in sources/audio/flac.py. */
enum { SHORT_AUDIO = 1 << 16, SHORT_AUDIO_WITHOUT_SIZES = 1 << 20 };
enum { CACHE_LINE = 64 };

/* Gives each of `count` subframes its room, and gives what is to be freed, or NULL. */
static void *make_room(Subframe *subframes, int count, int length)
{
    /* A further line keeps the subframes from competing for one set of the cache. */
    size_t size = (length + TILE - 1) / TILE * TILE * sizeof(uint32_t) + CACHE_LINE;
    byte *room = malloc(count * size + CACHE_LINE);
    for (int n = 0; room && n < count; n++)
        subframes[n].values = (uint32_t *)(room + -(uintptr_t)room % CACHE_LINE + n * size);
    return room;
}

/* Gives how much to read, for all from frame `first` to the end of the span. */
static int64_t wished_bytes(const Stream *stream, const Span *span, int64_t first)
{
    int64_t frames = span->start + span->count - first;
    int64_t bytes = flac_bytes_for(stream, frames + frames / 4 + 2 * stream->fixed_length);
    int64_t limit = stream->input->fd < 0 ? LARGEST_FETCH : LARGEST_READ;
    return least(bytes + stream->largest_packet, limit);
}

/* Adds the packet at `position` to the group, if it holds the frame `span->damaged_from`. */
static int add_packet(Stream *stream, const Span *span, int64_t *position, Group *group)
{
    int64_t frame = span->damaged_from;
    int64_t wished = wished_bytes(stream, span, frame);
    int status = flac_cover(stream, *position, LONGEST_HEAD, wished);
    if (status != DONE)
        return status;
    Head *head = &group->heads[group->packet_count];
    if (!flac_read_head(stream, *position, head) || head->is_foreign)
        return DAMAGED;
    if (frame > span->start && head->first != frame)
        return MISPLACED;
    Subframe *subframes = &group->subframes[group->packet_count++ * span->channels];
    status = flac_read_packet(stream, position, head, wished, subframes);
    return status == DAMAGED && frame == span->start ? MISPLACED : status;
}

/* Decodes the span from a head that claims to hold its first frame. */
static int decode_from(Stream *stream, Span *span, int64_t position, Group *group)
{
    group->packet_count = 0;
    for (span->damaged_from = span->start;;) {
        int status = add_packet(stream, span, &position, group);
        if (status != DONE)
            return status;
        const Head *head = &group->heads[group->packet_count - 1];
        span->damaged_from = head->first + head->length;
        bool is_last = span->damaged_from >= span->start + span->count;
        if (is_last || (group->packet_count + 1) * span->channels > LANES)
            status = FASTEST(flac_write_group)(group, &stream->facts, span);
        if (is_last || status != DONE)
            return status;
    }
}

/* If the search leads nowhere or to a head that may be false, only a scan can prove damage. */
static int find_and_decode(Stream *stream, Span *span, Group *group)
{
    int64_t position;
    span->damaged_from = span->start;
    int status = flac_search(stream, span->start, &position);
    if (status == DONE) {
        status = decode_from(stream, span, position, group);
        if (status != MISPLACED)
            return status;
        if (position == stream->audio_start)
            return DAMAGED;
    } else if (status != DAMAGED) {
        return status;
    }
    int64_t damaged_from = span->damaged_from;
    position = stream->audio_start;
    for (int heads = 0; heads < MOST_FALSE_HEADS; heads++, position++) {
        status = flac_scan(stream, span->start, &position);
        if (status == DONE)
            status = decode_from(stream, span, position, group);
        damaged_from = most(damaged_from, span->damaged_from);
        if (status != MISPLACED)
            break;
    }
    span->damaged_from = damaged_from;
    return status == MISPLACED ? DAMAGED : status;
}

/* Gives DECLINED if the first packet contradicts the stream info, and DAMAGED if it has no head. */
static int check_first_head(Stream *stream)
{
    int status = flac_cover(stream, stream->audio_start, LONGEST_HEAD, LONGEST_HEAD);
    if (status != DONE)
        return status;
    Head head;
    if (!flac_read_head(stream, stream->audio_start, &head))
        return DAMAGED;
    return head.is_foreign || head.first != 0 ? DECLINED : DONE;
}

static int decode(Stream *stream, Span *span)
{
    const FlacFacts *facts = &stream->facts;
    if (facts->length != span->length || facts->rate != span->rate
        || facts->channels != span->channels || (span->is_int16 && facts->bits != 16))
        return DECLINED;
    int status = check_first_head(stream);
    /* Damage to the first packet is no matter for a later span. */
    if (status != DONE && status != DAMAGED)
        return status;
    Group group = {0};
    void *room = make_room(group.subframes, LANES, stream->longest_packet);
    status = room ? find_and_decode(stream, span, &group) : ENOMEM;
    free(room);
    return status;
}

int flac_decode(Input *input, Span *span)
{
    Stream stream;
    int status = flac_open(input, false, &stream);
    if (status == DONE)
        status = decode(&stream, span);
    flac_close(&stream);
    return status;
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
    void *room = make_room(subframes, stream->facts.channels, (int)most(head->length, last->length));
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
    int status = flac_open(input, true, &stream);
    /* libsndfile must be able to stand in for the core, and it reads no other depths. */
    if (status == DONE && stream.facts.bits % 8)
        status = DECLINED;
    if (status == DONE)
        status = check_first_head(&stream);
    if (status == DONE)
        status = check_for_a_second_file(&stream);
    if (status == DONE)
        status = check_end(&stream);
    *facts = stream.facts;
    flac_close(&stream);
    return status == DAMAGED ? DECLINED : status;
}
