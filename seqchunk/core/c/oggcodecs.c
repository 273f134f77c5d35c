/* Reads the headers of Vorbis and Opus (RFC 7845), and tells how long their packets are without
 * decoding them. */
#include <string.h>

#include "ogg.h"

/* Vorbis: each packet has a short or a long window, and gives the frames since the last middle. */

enum { VORBIS_HEADERS = 3, VORBIS_FIRST_HEADER_BYTES = 30, VORBIS_WINDOWS_AT = 28 };
/* A mode has a flag for the long window, 32 zero bits, and 8 bits for a mapping under 64. */
enum { MODE_BITS = 41, MODE_COUNT_BITS = 6, MOST_MODES = 64, MOST_MAPPINGS = 64 };
enum { BYTES_WITH_ALL_MODES = 400 };
/* Tags with no vendor and no comments. Those of a file may hold pictures. */
static const byte NO_VORBIS_TAGS[] = {3, 'v', 'o', 'r', 'b', 'i', 's', 0, 0, 0, 0, 0, 0, 0, 0, 1};

static uint32_t bit_field(const byte *data, int position, int width)
{
    uint32_t value = 0;
    for (int bit = position + width - 1; bit >= position; bit--)
        value = value << 1 | (data[bit / 8] >> bit % 8 & 1);
    return value;
}

/* Returns the number of modes, and sets a bit in `long_modes` for each that has the long window.
 *
 * The modes end the header, and are read from behind, since all else would have to be parsed to
 * reach them. The most modes that are preceded by their own count are taken to be all. */
static int find_modes(const OggPacket *setup, uint64_t *long_modes)
{
    int size = setup->size < BYTES_WITH_ALL_MODES ? setup->size : BYTES_WITH_ALL_MODES;
    const byte *tail = setup->data + setup->size - size;
    int position = 8 * size - 1;
    while (position > 0 && !bit_field(tail, position, 1)) /* A set bit closes the header. */
        position--;
    int mode_count = 0;
    uint64_t flags = 0;
    for (int count = 1; count <= MOST_MODES; count++) {
        position -= MODE_BITS;
        if (position < MODE_COUNT_BITS || bit_field(tail, position + 1, 32)
            || bit_field(tail, position + 33, 8) >= MOST_MAPPINGS)
            break;
        flags = flags << 1 | bit_field(tail, position, 1);
        if ((int)bit_field(tail, position - MODE_COUNT_BITS, MODE_COUNT_BITS) + 1 == count) {
            mode_count = count;
            *long_modes = flags;
        }
    }
    return mode_count;
}

static bool parse_vorbis(const OggPacket *first, const OggPacket *setup, OggCodec *codec)
{
    uint64_t long_modes = 0;
    int mode_count = find_modes(setup, &long_modes);
    if (first->size < VORBIS_FIRST_HEADER_BYTES || !mode_count)
        return false;
    codec->header_count = VORBIS_HEADERS;
    codec->headers[0] = *first;
    codec->headers[1] = (OggPacket){.data = NO_VORBIS_TAGS, .size = sizeof NO_VORBIS_TAGS};
    codec->headers[2] = *setup;
    codec->granules_per_frame = 1;
    codec->states_rate = true;
    int exponents = first->data[VORBIS_WINDOWS_AT];
    int windows[2] = {1 << (exponents & 0x0F), 1 << (exponents >> 4)};
    int mode_values = 1;
    while (mode_values < mode_count)
        mode_values *= 2;
    /* A packet's lowest bit is set if it holds no audio, and the next ones give its mode. */
    for (int first_byte = 0; first_byte < 256; first_byte += 2) {
        int mode = first_byte / 2 % mode_values;
        if (mode < mode_count)
            codec->quarter_by_first_byte[first_byte] = windows[long_modes >> mode & 1] / 4;
    }
    return true;
}

static bool time_vorbis(const OggCodec *codec, OggPacket *packets, int64_t count)
{
    int64_t time = 0;
    int quarter_before = 0;
    for (OggPacket *packet = packets; packet < packets + count; packet++) {
        int quarter = packet->size ? codec->quarter_by_first_byte[packet->data[0]] : 0;
        if (!quarter)
            return false;
        /* The middles of two windows lie a quarter of each apart. */
        if (quarter_before)
            time += quarter_before + quarter;
        packet->time = time;
        quarter_before = quarter;
    }
    return true;
}

/* Opus: each packet states its duration. Granules count at 48 kHz, whatever the rate. */

enum { OPUS_HEADERS = 2, OPUS_FIRST_HEADER_BYTES = 19, OPUS_DELAY_AT = 10, OPUS_RATE_AT = 12 };
enum { LONGEST_OPUS_PACKET = 5760, OPUS_COUNT_MASK = 0x3F };
static const byte NO_OPUS_TAGS[] = {'O', 'p', 'u', 's', 'T', 'a', 'g', 's', 0, 0, 0, 0, 0, 0, 0, 0};

/* libsndfile decodes at the lowest of these rates that holds the original's. */
static uint32_t decoding_rate(uint32_t original_rate)
{
    static const uint32_t rates[] = {8000, 12000, 16000, 24000};
    for (size_t place = 0; place < sizeof rates / sizeof *rates; place++)
        if (rates[place] >= original_rate)
            return rates[place];
    return OPUS_RATE;
}

static bool parse_opus(const OggPacket *first, OggCodec *codec)
{
    if (first->size < OPUS_FIRST_HEADER_BYTES || first->size > OGG_LONGEST_FIRST_HEADER)
        return false;
    uint32_t original_rate = bit_field(first->data + OPUS_RATE_AT, 0, 32);
    uint32_t rate = original_rate ? decoding_rate(original_rate) : OPUS_RATE;
    codec->is_opus = true;
    codec->header_count = OPUS_HEADERS;
    codec->states_rate = original_rate > 0;
    codec->granules_per_frame = OPUS_RATE / rate;
    codec->delay = bit_field(first->data + OPUS_DELAY_AT, 0, 16);
    const byte no_delay_and_rate[] = {0, 0, rate & 0xFF, rate >> 8, 0, 0};
    memcpy(codec->opus_header, first->data, first->size);
    memcpy(codec->opus_header + OPUS_DELAY_AT, no_delay_and_rate, sizeof no_delay_and_rate);
    codec->headers[0] = (OggPacket){.data = codec->opus_header, .size = first->size};
    codec->headers[1] = (OggPacket){.data = NO_OPUS_TAGS, .size = sizeof NO_OPUS_TAGS};
    return true;
}

/* A packet holds subpackets of one duration, which the first five bits of its first byte give. The
 * last two bits give their count, or leave it to the second byte. */
static int opus_duration(const OggPacket *packet)
{
    static const int durations[32] = {
        480, 960, 1920, 2880, 480, 960, 1920, 2880, 480, 960, 1920, 2880,              /* SILK */
        480, 960, 480, 960,                                                            /* Hybrid */
        120, 240, 480, 960, 120, 240, 480, 960, 120, 240, 480, 960, 120, 240, 480, 960 /* CELT */
    };
    static const int counts[4] = {1, 2, 2, 0};
    if (!packet->size)
        return 0;
    int count = counts[packet->data[0] & 3];
    if (!count && packet->size > 1)
        count = packet->data[1] & OPUS_COUNT_MASK;
    return count * durations[packet->data[0] >> 3];
}

static bool time_opus(OggPacket *packets, int64_t count)
{
    int64_t time = 0;
    for (OggPacket *packet = packets; packet < packets + count; packet++) {
        int duration = opus_duration(packet);
        if (!duration || duration > LONGEST_OPUS_PACKET)
            return false;
        time += duration;
        packet->time = time;
    }
    return true;
}

/* Either codec */

static int header_count(const byte *first_header, int64_t size)
{
    enum { NAME_BYTES = 8 };
    if (size < NAME_BYTES)
        return 0;
    if (!memcmp(first_header, "\1vorbis", NAME_BYTES - 1))
        return VORBIS_HEADERS;
    return memcmp(first_header, "OpusHead", NAME_BYTES) ? 0 : OPUS_HEADERS;
}

int ogg_header_count(Bytes start_of_file)
{
    /* The first page holds just the first header, in one segment. */
    enum { BODY_AT = OGG_HEAD_BYTES + 1 };
    if (start_of_file.size < BODY_AT || start_of_file.data[OGG_HEAD_BYTES - 1] != 1)
        return 0;
    return header_count(start_of_file.data + BODY_AT, start_of_file.size - BODY_AT);
}

bool ogg_parse_headers(const OggPacket *first, const OggPacket *last, OggCodec *codec)
{
    *codec = (OggCodec){0};
    int count = header_count(first->data, first->size);
    if (count == VORBIS_HEADERS)
        return parse_vorbis(first, last, codec);
    return count == OPUS_HEADERS && parse_opus(first, codec);
}

bool ogg_time_packets(const OggCodec *codec, OggRun *run)
{
    if (codec->is_opus)
        return time_opus(run->packets, run->packet_count);
    return time_vorbis(codec, run->packets, run->packet_count);
}
