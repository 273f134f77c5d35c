/* Decodes a span of MPEG audio as Note [MP3 run-up] in ../../sources/audio/mp3.py describes. That
 * file is the twin, and takes whatever is not one unbroken chain of packets.
 *
 * The small file is made where its packets were read to, so nothing is copied. It has the very
 * bytes of the twin's: fewer lenders would often do, but a packet with a changed byte can reach
 * into what mpg123 has left of earlier ones, and would then give other samples. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "mpeg.h"

/* These two are in the twin too. A mark is a packet's number times MARK_STEP, plus the delay. */
enum { MOST_BYTES_WITHOUT_POINTS = 1 << 19, MARK_STEP = 1 << 13 };
enum { CRC_BYTES = 2, OVERLAP_FRAMES = 2 * 576, RHYTHM_FRAMES = 512, LONGEST_RHYTHM = 8 };
enum { MOST_BORROWED_IN_MPEG1 = 511, MOST_BORROWED_IN_MPEG2 = 255, LENDER_COUNTS = 4 };
static const int lender_counts[LENDER_COUNTS] = {3, 12, 48, 512};
static const byte blank_tag[20] = {'I', 'D', '3', 3, [9] = 10};
/* The tag and silent packets go before the bytes that were read, and a silent packet after. */
enum { ROOM_BEFORE = sizeof blank_tag + LONGEST_RHYTHM * MPEG_LONGEST_PACKET };
enum { ROOM_AFTER = MPEG_LONGEST_PACKET };
/* Points lie a few dozen packets apart, and a run-up has at most 512. */
enum { MOST_SPARE_PACKETS = 1024 };
static const int64_t LONGEST_RECORDING = INT64_C(1) << 60;

/* A packet. */
typedef struct {
    int64_t number, position;
} Place;

typedef struct {
    Bytes data;
    MpegCoding coding;
    Place first;   /* The first packet of audio in the data. */
    int64_t delay; /* The frames that a decoder gives before the recording's first. */
} Chain;

/* Walking */

/* Steps on to the packet of this number, and gives false if the chain ends before it. */
static bool walk_to(const Chain *chain, Place *place, int64_t number)
{
    for (; place->number < number; place->number++) {
        int size = mpeg_size_at(&chain->coding, chain->data, place->position);
        if (!size)
            return false;
        place->position += size;
    }
    return place->number == number;
}

/* Gives false unless the whole file is regular, since the twin may refuse it for any part. */
static bool start_at_the_beginning(Chain *chain)
{
    Bytes packet = {chain->data.data, mpeg_size_at(&chain->coding, chain->data, 0)};
    if (!packet.size)
        return false;
    if (mpeg_read_xing(&chain->coding, packet, &chain->delay))
        chain->first.position = packet.size;
    Place end = chain->first;
    walk_to(chain, &end, INT64_MAX);
    return !mpeg_may_go_on(chain->data, end.position);
}

/* The reservoir of layer 3 */

static int side_start(const byte *packet)
{
    return packet[1] & MPEG_NO_CRC ? MPEG_HEAD_BYTES : MPEG_HEAD_BYTES + CRC_BYTES;
}

/* Gives how many bytes of a packet's audio lie in the packets before it. */
static int borrowed_bytes(const MpegCoding *coding, const byte *packet)
{
    const byte *side = packet + side_start(packet);
    return coding->is_mpeg1 ? (side[0] << 1) | (side[1] >> 7) : side[0];
}

/* Gives how many bytes of a packet can hold audio, be it of later packets. */
static int room_in(const MpegCoding *coding, const byte *packet)
{
    return mpeg_size_by_head(coding, packet) - side_start(packet) - coding->side_bytes;
}

/* Makes a packet silent. It still hands on `available` earlier bytes, and its own. */
static void silence(const MpegCoding *coding, byte *packet, int64_t available)
{
    int most = coding->is_mpeg1 ? MOST_BORROWED_IN_MPEG1 : MOST_BORROWED_IN_MPEG2;
    int handed_on = available < most ? (int)available : most;
    int first_16_bits = handed_on << (coding->is_mpeg1 ? 7 : 8);
    byte *side = packet + side_start(packet);
    memset(side, 0, coding->side_bytes);
    side[0] = first_16_bits >> 8;
    side[1] = first_16_bits & 0xFF;
}

/* Steps over a packet that has been walked before, and so is whole. Gives its first byte. */
static byte *step_over(const Chain *chain, Place *place)
{
    byte *packet = chain->data.data + place->position;
    place->position += mpeg_size_by_head(&chain->coding, packet);
    place->number++;
    return packet;
}

/* Finds the first of the packets that `borrower` needs. Gives false if the data starts too late. */
static bool find_lenders(const Chain *chain, Place borrower, Place *first)
{
    int borrowed = borrowed_bytes(&chain->coding, chain->data.data + borrower.position);
    for (int attempt = 0; attempt < LENDER_COUNTS; attempt++) {
        int64_t number = borrower.number - lender_counts[attempt];
        *first = chain->first;
        if (!walk_to(chain, first, number > 0 ? number : 0))
            return false;
        int64_t room = 0;
        for (Place place = *first; place.number < borrower.number;)
            room += room_in(&chain->coding, step_over(chain, &place));
        if (room >= borrowed || first->number == 0)
            break;
    }
    return true;
}

/* Silences the packets before `decoded`, and any later one that borrows what is not there, as at
 * the start of a file that was cut out of another. */
static void silence_lenders(const Chain *chain, Place first, Place decoded, Place stop)
{
    int64_t available = 0;
    for (Place place = first; place.number < stop.number;) {
        bool is_lender = place.number < decoded.number;
        byte *packet = step_over(chain, &place);
        if (is_lender || borrowed_bytes(&chain->coding, packet) > available)
            silence(&chain->coding, packet, available);
        available += room_in(&chain->coding, packet);
    }
}

/* The small file */

static void write_silent_packet(const MpegCoding *coding, byte *packet, int size)
{
    memset(packet, 0, size);
    memcpy(packet, coding->smallest_head, MPEG_HEAD_BYTES);
}

/* Puts silence around the packets from `first` to `stop`, and decodes the span from them. */
static int decode_packets(const Chain *chain, Place first, Place stop, const Span *span)
{
    const MpegCoding *coding = &chain->coding;
    int silence_size = mpeg_size_by_head(coding, coding->smallest_head);
    byte *start = chain->data.data + first.position;
    int64_t start_frame = first.number * coding->frames;
    do {
        start -= silence_size;
        start_frame -= coding->frames;
        write_silent_packet(coding, start, silence_size);
    } while (start_frame % RHYTHM_FRAMES);
    start -= sizeof blank_tag;
    memcpy(start, blank_tag, sizeof blank_tag);
    byte *end = chain->data.data + stop.position;
    write_silent_packet(coding, end, silence_size);
    Bytes file = {start, end + silence_size - start};
    return sndfile_decode(file, span->start + chain->delay - start_frame, span);
}

static int decode_chain(const Chain *chain, const Span *span)
{
    int frames = chain->coding.frames;
    int64_t first_frame = span->start + chain->delay;
    int64_t first_decoded = first_frame / frames - OVERLAP_FRAMES / frames;
    Place decoded = chain->first;
    if (!walk_to(chain, &decoded, first_decoded > 0 ? first_decoded : 0))
        return DECLINED;
    Place stop = decoded;
    if (!walk_to(chain, &stop, (first_frame + span->count + frames - 1) / frames))
        return DECLINED;
    if (chain->coding.layer != 3)
        return decode_packets(chain, decoded, stop, span);
    Place first;
    if (!find_lenders(chain, decoded, &first))
        return DECLINED;
    silence_lenders(chain, first, decoded, stop);
    return decode_packets(chain, first, stop, span);
}

static int decode_data(Bytes data, const Span *span)
{
    Chain chain = {.data = data};
    if (!mpeg_coding_at(data, 0, &chain.coding))
        return DECLINED;
    if (span->to_byte) {
        chain.first.number = span->mark / MARK_STEP;
        chain.delay = span->mark % MARK_STEP;
    } else if (!start_at_the_beginning(&chain)) {
        return DECLINED;
    }
    return decode_chain(&chain, span);
}

/* Gives how many bytes to read from `from_byte` on, or 0 if the span is not for the core. */
static int64_t bytes_to_read(const Input *input, const Span *span)
{
    if (span->length > LONGEST_RECORDING || span->mark < 0 || span->from_byte < 0)
        return 0;
    if (!span->to_byte)
        return span->from_byte || input->size > MOST_BYTES_WITHOUT_POINTS ? 0 : input->size;
    if (span->to_byte < span->from_byte || span->to_byte > input->size)
        return 0;
    /* There may be a large tag between the points. */
    int64_t size = span->to_byte - span->from_byte;
    int64_t most_packets = span->count / MPEG_FEWEST_FRAMES + MOST_SPARE_PACKETS;
    return size / MPEG_LONGEST_PACKET > most_packets ? 0 : size;
}

int mp3_decode(Input *input, Span *span)
{
    int64_t size = bytes_to_read(input, span);
    if (!size || !sndfile_is_there())
        return DECLINED;
    byte *memory = malloc(ROOM_BEFORE + size + ROOM_AFTER);
    if (!memory)
        return ENOMEM;
    Bytes data = {memory + ROOM_BEFORE, size};
    int status = input_read(input, span->from_byte, size, data.data);
    if (status == DONE)
        status = decode_data(data, span);
    free(memory);
    return status;
}
