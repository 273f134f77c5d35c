/* Decodes a span of a FLAC file. */
#include <errno.h>
#include <stdlib.h>

#include "flac.h"

/* A file is read in parts that stay in the cache, but a server is asked for much at once. */
enum { LARGEST_READ = 1 << 17, LARGEST_FETCH = 1 << 24 };
/* A status of this file alone: a first packet is unsound, or a later one has the wrong number. The
 * head at which the decode began may then have been mere audio, or a copy that is out of place. */
enum { MISPLACED = -100 };
/* Each false head may cost a decode of the span, so their number must be limited. */
enum { MOST_FALSE_HEADS = 8 };
static const int64_t LONGEST_STREAM = 1LL << 36;

/* Gives how much to read, for all from frame `first` to the end of the span. */
static int64_t wished_bytes(const Stream *stream, const Span *span, int64_t first)
{
    int64_t frames = span->start + span->count - first;
    int64_t bytes = flac_bytes_for(stream, frames + frames / 4 + 2 * stream->fixed_length);
    int64_t limit = stream->input->fd < 0 ? LARGEST_FETCH : LARGEST_READ;
    return least(bytes + stream->largest_packet, limit);
}

/* Adds the packet at `position` to the group, if it is the one that holds this frame. */
static int add_packet(Stream *stream, const Span *span, int64_t frame, int64_t *position,
                      Group *group)
{
    int64_t wished = wished_bytes(stream, span, frame);
    int status = flac_cover(stream, *position, LONGEST_HEAD, wished);
    if (status != DONE)
        return status;
    Head *head = &group->heads[group->packet_count];
    if (!flac_read_head(stream, *position, head) || head->is_foreign)
        return DAMAGED;
    if (!holds(head, frame) || (frame > span->start && head->first != frame))
        return MISPLACED;
    Subframe *subframes = &group->subframes[group->packet_count++ * span->channels];
    status = flac_read_packet(stream, position, head, wished, subframes);
    return status == DAMAGED && frame == span->start ? MISPLACED : status;
}

/* Tags may follow the last packet. If other bytes and a first packet do, two files were joined. */
static int check_after_last_packet(Stream *stream, int64_t end)
{
    int64_t position = end + 1;
    int status = flac_scan(stream, 0, &position, stream->input->size);
    bool has_found_none = status == DAMAGED;
    return has_found_none ? DONE : status == DONE ? DAMAGED : status;
}

/* Decodes the span from a head that claims to hold its first frame. */
static int decode_from(Stream *stream, Span *span, int64_t position, Group *group)
{
    group->packet_count = 0;
    for (int64_t frame = span->start;;) {
        span->damaged_from = frame;
        int status = add_packet(stream, span, frame, &position, group);
        if (status != DONE)
            return status;
        const Head *head = &group->heads[group->packet_count - 1];
        frame = head->first + head->length;
        bool is_last = frame >= span->start + span->count;
        if (is_last || (group->packet_count + 1) * span->channels > LANES)
            status = FASTEST(flac_write_group)(group, &stream->facts, span);
        if (status == DONE && frame >= span->length)
            status = check_after_last_packet(stream, position);
        if (is_last || status != DONE)
            return status;
    }
}

/* Tries each head around a place that claims to hold the span's first frame. */
static int scan_and_decode(Stream *stream, Span *span, int64_t place, Group *group)
{
    int64_t position, stop;
    int status = flac_surround(stream, span->start, place, &position, &stop);
    if (status != DONE)
        return status;
    int64_t damaged_from = span->damaged_from;
    for (int heads = 0; heads < MOST_FALSE_HEADS; heads++, position++) {
        status = flac_scan(stream, span->start, &position, stop);
        if (status == DONE)
            status = decode_from(stream, span, position, group);
        damaged_from = most(damaged_from, span->damaged_from);
        if (status != MISPLACED)
            break;
    }
    span->damaged_from = damaged_from;
    return status == MISPLACED ? DAMAGED : status;
}

/* If the search leads nowhere or to a head that may be false, only a scan can prove damage. */
static int find_and_decode(Stream *stream, Span *span, Group *group)
{
    int64_t position;
    span->damaged_from = span->start;
    int status = flac_search(stream, span->start, &position);
    if (status != DONE)
        return status == DAMAGED ? scan_and_decode(stream, span, position, group) : status;
    status = decode_from(stream, span, position, group);
    if (status != MISPLACED)
        return status;
    bool may_be_false = position != stream->audio_start;
    return may_be_false ? scan_and_decode(stream, span, position, group) : DAMAGED;
}

static int decode(Stream *stream, Span *span)
{
    FlacFacts *facts = &stream->facts;
    /* A file that was written to a pipe has no length, but it was counted when it was opened. */
    if (facts->length == 0)
        facts->length = least(span->length, LONGEST_STREAM);
    if (facts->length != span->length || facts->rate != span->rate
        || facts->channels != span->channels || (span->is_int16 && facts->bits != 16))
        return DECLINED;
    int status = flac_check_first_head(stream);
    /* Damage to the first packet is no matter for a later span. */
    if (status != DONE && status != DAMAGED)
        return status;
    Group group = {0};
    void *room = flac_make_room(group.subframes, LANES, stream->longest_packet);
    status = room ? find_and_decode(stream, span, &group) : ENOMEM;
    free(room);
    return status;
}

int flac_decode(Input *input, Span *span)
{
    Stream stream;
    int status = flac_open(input, NULL, &stream);
    if (status == DONE)
        status = decode(&stream, span);
    flac_close(&stream);
    return status;
}
