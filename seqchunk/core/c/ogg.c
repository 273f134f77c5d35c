/* Decodes spans of Vorbis and Opus, by handing libsndfile a small file of their packets. See Note
 * [Ogg run-up] in sources/audio/oggaudio.py, which gives the same bits. That twin takes all that is
 * declined here: any damage in the bytes that are read, several streams, and a start before 0. */
#include <errno.h>
#include <stdlib.h>

#include "ogg.h"

enum { OPUS_TILE = OPUS_RATE, OPUS_RUN_UP = OPUS_RATE / 5 };
enum { HEADER_READ_BYTES = 1 << 13 };
/* The twin takes a much longer stretch of pages on which no packet ends for damage. */
enum { MOST_PAGES_IN_A_PACKET = 64 };
/* No sum of times under this one overflows. */
static const int64_t LATEST_TIME = (int64_t)1 << 56;

/* The headers of a recording, and some or all of its audio, with times from its first packet. */
typedef struct {
    Bytes head, range; /* What was read from its start, and between two seek points. */
    OggRun headers, audio;
    OggCodec codec;
} Stream;

static void free_stream(Stream *stream)
{
    free(stream->head.data);
    free(stream->range.data);
    ogg_free_run(&stream->headers);
    ogg_free_run(&stream->audio);
}

/* Reading */

static int read_bytes(Input *input, int64_t position, int64_t size, Bytes *bytes)
{
    if (size < 1 || !fits(position, size, 1, input->size))
        return DECLINED;
    free(bytes->data);
    *bytes = (Bytes){malloc(size), size};
    return bytes->data ? input_read(input, position, size, bytes->data) : ENOMEM;
}

/* Reads `size` bytes from the start, and more if the headers need them, up to `most`. */
static int read_headers(Input *input, int64_t size, int64_t most, Stream *stream)
{
    OggRun *run = &stream->headers;
    int status = read_bytes(input, 0, size < most ? size : most, &stream->head);
    if (status != DONE)
        return status;
    int count = ogg_header_count(stream->head);
    ogg_free_run(run);
    status = ogg_read_run(stream->head, count, OGG_IN_FULL, run);
    if (status != DONE)
        return status;
    if (run->packet_count < count && size < most)
        return read_headers(input, size < most / 4 ? 4 * size : most, most, stream);
    bool is_regular = count && run->packet_count == count && !run->ends_within_a_packet
                   && run->pages[0].flags == OGG_FIRST
                   && ogg_parse_headers(run->packets, run->packets + count - 1, &stream->codec);
    return is_regular ? DONE : DECLINED;
}

/* Reads and times the pages of one stream's audio with which these bytes start. */
static int read_audio(Bytes bytes, const OggCodec *codec, uint32_t serial, int care, OggRun *run)
{
    int status = ogg_read_run(bytes, INT64_MAX, care, run);
    if (status != DONE)
        return status;
    if (!run->packet_count || run->pages[0].serial != serial || run->pages[0].flags & OGG_FIRST)
        return DECLINED;
    const OggPage *end = run->pages + run->page_count;
    for (const OggPage *page = run->pages; end - page > MOST_PAGES_IN_A_PACKET; page++)
        if (page[MOST_PAGES_IN_A_PACKET].packet_count == page->packet_count)
            return DECLINED;
    return ogg_time_packets(codec, run) ? DONE : DECLINED;
}

/* Takes the stream's audio from bytes that must hold nothing else. */
static int take_audio(Bytes bytes, Stream *stream)
{
    uint32_t serial = stream->headers.pages[0].serial;
    int status = read_audio(bytes, &stream->codec, serial, OGG_IN_FULL, &stream->audio);
    return status == DONE && stream->audio.size < bytes.size ? DECLINED : status;
}

/* Returns the time that the packets have given by the end of a page. */
static int64_t time_after(const OggRun *run, const OggPage *page)
{
    return page->packet_count ? run->packets[page->packet_count - 1].time : 0;
}

/* Returns whether this is all of a stream's audio, and its granules start at 0 or later. */
static bool is_whole(const Stream *stream)
{
    const OggRun *run = &stream->audio;
    const OggPage *last = &run->pages[run->page_count - 1];
    const OggPage *last_of_headers = &stream->headers.pages[stream->headers.page_count - 1];
    if (!ogg_follows(run->pages, last_of_headers, false) || run->ends_within_a_packet)
        return false;
    const OggPage *first = run->pages;
    while (first < last && !time_after(run, first))
        first++;
    /* The last page's granule leaves out the padding. */
    return first == last || first->granule >= time_after(run, first);
}

static int read_whole(Input *input, Stream *stream)
{
    int status = read_headers(input, input->size, input->size, stream);
    if (status != DONE)
        return status;
    int64_t audio_start = stream->headers.size;
    Bytes audio = {stream->head.data + audio_start, input->size - audio_start};
    status = take_audio(audio, stream);
    return status == DONE && !is_whole(stream) ? DECLINED : status;
}

/* The span's mark is the time at the end of its bytes. */
static int read_between_points(Input *input, const Span *span, Stream *stream)
{
    if (span->from_byte < 0 || span->to_byte < 0 || span->mark < 0 || span->mark > LATEST_TIME)
        return DECLINED;
    int64_t size = span->to_byte - span->from_byte;
    int status = read_headers(input, HEADER_READ_BYTES, input->size, stream);
    if (status == DONE)
        status = read_bytes(input, span->from_byte, size, &stream->range);
    if (status == DONE)
        status = take_audio(stream->range, stream);
    if (status != DONE)
        return status;
    OggRun *run = &stream->audio;
    run->start_time = span->mark - run->packets[run->packet_count - 1].time;
    for (int64_t number = 0; number < run->packet_count; number++)
        run->packets[number].time += run->start_time;
    return DONE;
}

/* Decoding */

/* Returns the number of packets that have ended by this time. */
static int64_t packets_by(const OggRun *run, int64_t time)
{
    int64_t low = 0, high = run->packet_count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (run->packets[middle].time <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int64_t time_of_frame(const OggCodec *codec, int64_t frame)
{
    return (frame + codec->delay / codec->granules_per_frame) * codec->granules_per_frame;
}

/* Fills the span with a fresh decoder, whose output starts by the time `fed_from`. */
static int decode_from(const Stream *stream, int64_t fed_from, const Span *span)
{
    const OggRun *run = &stream->audio;
    const OggCodec *codec = &stream->codec;
    int64_t stop = packets_by(run, time_of_frame(codec, span->start + span->count) - 1) + 1;
    bool lacks_the_run_up = run->start_time > 0 && run->start_time > fed_from;
    if (lacks_the_run_up || stop > run->packet_count)
        return DECLINED;
    int64_t first = packets_by(run, fed_from);
    int64_t output_start = first ? run->packets[first - 1].time : run->start_time;
    /* A Vorbis decoder's first packet gives nothing. The run's own first ends by `fed_from`. */
    if (!codec->is_opus)
        first--;
    Bytes file = ogg_write(codec->headers, codec->header_count, run->packets + first, stop - first,
                           output_start);
    if (!file.data)
        return ENOMEM;
    int64_t skip = (time_of_frame(codec, span->start) - output_start) / codec->granules_per_frame;
    int status = sndfile_decode(file, skip, span);
    free(file.data);
    return status;
}

static int decode_tiles(const Stream *stream, const Span *span)
{
    Span kept = *span;
    int64_t stop = span->start + span->count;
    while (kept.start < stop) {
        int64_t time = time_of_frame(&stream->codec, kept.start);
        int64_t tile = time - time % OPUS_TILE;
        kept.count = (tile + OPUS_TILE - time) / stream->codec.granules_per_frame;
        if (kept.count > stop - kept.start)
            kept.count = stop - kept.start;
        int status = decode_from(stream, tile - OPUS_RUN_UP, &kept);
        if (status != DONE)
            return status;
        kept.start += kept.count;
        kept.out = (float *)kept.out + kept.count * span->channels;
    }
    return DONE;
}

/* Returns whether the rate is stated, the granules count the packets from 0, and one page is last.
 * libsndfile is misled by anything else. */
static bool is_plain_stream(const Stream *stream)
{
    const OggRun *run = &stream->audio;
    const OggPage *last = &run->pages[run->page_count - 1];
    int64_t time = 0;
    for (const OggPage *page = run->pages; page < last; page++) {
        if (time_after(run, page) == time)
            continue;
        time = time_after(run, page);
        if (page->granule != time || page->flags & OGG_LAST)
            return false;
    }
    bool starts_late = !time && last->granule > time_after(run, last);
    return stream->codec.states_rate && last->flags & OGG_LAST && !starts_late;
}

static bool is_for_the_core(const Span *span)
{
    return sndfile_is_there() && !span->is_int16 && span->length < LATEST_TIME;
}

int ogg_decode(Input *input, Span *span)
{
    if (!is_for_the_core(span))
        return DECLINED;
    Stream stream = {0};
    int status = span->to_byte ? read_between_points(input, span, &stream)
                               : read_whole(input, &stream);
    if (status == DONE && stream.codec.is_opus)
        status = decode_tiles(&stream, span);
    else if (status == DONE)
        status = decode_from(&stream, span->start, span);
    free_stream(&stream);
    return status;
}

int ogg_decode_from_start(Input *input, Span *span)
{
    if (!is_for_the_core(span))
        return DECLINED;
    Stream stream = {0};
    int status = read_whole(input, &stream);
    if (status == DONE && is_plain_stream(&stream))
        status = sndfile_decode(stream.head, span->start, span);
    else if (status == DONE)
        status = decode_from(&stream, 0, span);
    free_stream(&stream);
    return status;
}

/* Indexing */

static void add_steady_pages(const OggRun *run, OggRows *steady)
{
    int64_t packets_before = 0;
    for (const OggPage *page = run->pages; page < run->pages + run->page_count; page++) {
        if (page->flags & OGG_LAST)
            return;
        if (page->packet_count == packets_before)
            continue;
        packets_before = page->packet_count;
        const OggPacket *last = &run->packets[page->packet_count - 1];
        if (page->granule < last->time || page->granule > LATEST_TIME)
            return;
        if (steady->count && page->granule != steady->start_granule + last->time)
            return;
        steady->start_granule = page->granule - last->time;
        steady->rows[steady->count++] = (OggRow){page->granule, last->page_start, page->end};
    }
}

OggRows ogg_find_steady_pages(Bytes data, const OggCodec *codec, uint32_t serial, bool checks_crcs)
{
    OggRun run;
    OggRows steady = {0};
    int status = read_audio(data, codec, serial, checks_crcs ? OGG_CHECKS_CRCS : 0, &run);
    if (status != ENOMEM)
        steady.rows = malloc((run.page_count + 1) * sizeof(OggRow));
    if (status == DONE && steady.rows)
        add_steady_pages(&run, &steady);
    ogg_free_run(&run);
    return steady;
}
