/* One packet of a stream: its head, and the bytes for its subframes. */
#include <stdlib.h>

#include "flac.h"

/* The stream info has 24 bits for the size of a packet. */
enum { LARGEST_PACKET = 1 << 24 };
enum { SYNC = 0xFFF8, NUMBERS_FRAMES = 1 };
enum { LENGTH_IN_A_BYTE = 6, LENGTH_IN_TWO_BYTES = 7 };
enum { RATE_IN_KILOHERTZ = 12, RATE_IN_HERTZ = 13, RATE_IN_TENS = 14 };

/* What the codes in a head mean. 0 leaves it to the stream info, and -1 is in no stream of ours. */
static const int LENGTHS[16] = {-1,  192, 576,  1152, 2304, 4608, -1,    -1,
                                256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
static const int RATES[16] = {0,     88200, 176400, 192000, 8000, 16000, 22050, 24000,
                              32000, 44100, 48000,  96000,  -1,   -1,    -1,    -1};
static const int CHANNELS[16] = {1, 2, 3, 4, 5, 6, 7, 8, 2, 2, 2, -1, -1, -1, -1, -1};
static const int BITS[8] = {0, 8, 12, -1, 16, 20, 24, 32};

static bool head_crc_is_right(const byte *data, int size)
{
    unsigned remainder = 0;
    for (int n = 0; n < size; n++) {
        remainder ^= data[n];
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder << 1 ^ (remainder & 0x80 ? 0x107 : 0);
    }
    return is_right_crc(remainder);
}

static int take_bytes(const byte **next, int size)
{
    *next += size;
    return (int)flac_number_at(*next - size, size);
}

/* A packet's number is written as UTF-8 writes a character, but may take seven bytes: the first
 * byte's leading ones count them, and each further one holds six bits. Gives -1 if it is not so. */
static int64_t take_number(const byte **next)
{
    int first = take_bytes(next, 1);
    int ones = 0;
    while (first << ones & 0x80)
        ones++;
    if (ones == 1 || ones == 8)
        return -1;
    int64_t number = first & 0x7F >> ones;
    for (int n = 1; n < ones; n++) {
        int further = take_bytes(next, 1);
        if (further >> 6 != 2)
            return -1;
        number = number << 6 | (further & 0x3F);
    }
    return number;
}

static int take_length(const byte **next, int code)
{
    switch (code) {
    case LENGTH_IN_A_BYTE: return take_bytes(next, 1) + 1;
    case LENGTH_IN_TWO_BYTES: return take_bytes(next, 2) + 1;
    default: return LENGTHS[code];
    }
}

static int take_rate(const byte **next, int code)
{
    switch (code) {
    case RATE_IN_KILOHERTZ: return take_bytes(next, 1) * 1000;
    case RATE_IN_HERTZ: return take_bytes(next, 2);
    case RATE_IN_TENS: return take_bytes(next, 2) * 10;
    default: return RATES[code];
    }
}

/* Gives whether a head with the right CRC is at a position, which the window must cover. */
bool flac_read_head(const Stream *stream, int64_t position, Head *head)
{
    const byte *start = flac_bytes_at(stream, position);
    const byte *next = start;
    int sync = take_bytes(&next, 2);
    if ((sync & ~NUMBERS_FRAMES) != SYNC)
        return false;
    int codes = take_bytes(&next, 2);
    int64_t number = take_number(&next);
    head->length = take_length(&next, codes >> 12);
    int rate = take_rate(&next, codes >> 8 & 15);
    head->stereo = codes >> 4 & 15;
    int bits = BITS[codes >> 1 & 7];
    bool has_reserved_bit = codes & 1;
    head->size = (int)(next - start) + 1;
    if (number < 0 || position + head->size > stream->stop || !head_crc_is_right(start, head->size))
        return false;

    const FlacFacts *facts = &stream->facts;
    bool numbers_frames = sync & NUMBERS_FRAMES;
    head->first = numbers_frames ? number : number * stream->fixed_length;
    bool is_last = head->first + head->length >= facts->length;
    bool has_its_length = head->length == stream->fixed_length || (is_last && stream->fixed_length);
    head->is_foreign = has_reserved_bit || CHANNELS[head->stereo] != facts->channels
        || (rate && rate != facts->rate) || (bits && bits != facts->bits)
        || head->length < 1 || head->length > stream->longest_packet
        || !(numbers_frames || has_its_length);
    return true;
}

/* Gives DECLINED if the first packet contradicts the stream info, and DAMAGED if it has no head. */
int flac_check_first_head(Stream *stream)
{
    int status = flac_cover(stream, stream->audio_start, LONGEST_HEAD, LONGEST_HEAD);
    if (status != DONE)
        return status;
    Head head;
    if (!flac_read_head(stream, stream->audio_start, &head))
        return DAMAGED;
    return head.is_foreign || head.first != 0 ? DECLINED : DONE;
}

enum { CACHE_LINE = 64 };

/* Gives each of `count` subframes its room, and gives what is to be freed, or NULL. */
void *flac_make_room(Subframe *subframes, int count, int length)
{
    /* A further line keeps the subframes from competing for one set of the cache. */
    size_t size = (length + TILE - 1) / TILE * TILE * sizeof(uint32_t) + CACHE_LINE;
    byte *room = malloc(count * size + CACHE_LINE);
    for (int n = 0; room && n < count; n++)
        subframes[n].values = (uint32_t *)(room + -(uintptr_t)room % CACHE_LINE + n * size);
    return room;
}

/* Reads the packet at `position`, whose head is given, and moves `position` to its end. A packet
 * does not state its size, so one that runs out of the window is tried again in a larger one. */
int flac_read_packet(Stream *stream, int64_t *position, const Head *head, int64_t wished,
                     Subframe *subframes)
{
    /* With more than half, a false `largest_packet` would have the window moved for each packet. */
    int64_t needed = most(least(stream->largest_packet, wished / 2), LONGEST_HEAD);
    for (;;) {
        int status = flac_cover(stream, *position, needed, wished);
        if (status != DONE)
            return status;
        int64_t size = least(stream->stop - *position, LARGEST_PACKET);
        Bits bits = {flac_bytes_at(stream, *position), 8 * head->size, 8 * size};
        if (FASTEST(flac_take_subframes)(&bits, &stream->facts, head, subframes)) {
            *position += bits.position / 8;
            return DONE;
        }
        bool can_grow = size < LARGEST_PACKET && stream->stop < stream->input->size;
        if (bits.position <= bits.size || !can_grow)
            return DAMAGED;
        needed = 2 * size;
    }
}
