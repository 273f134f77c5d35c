/* Finds the packets of MPEG audio, and reads the Xing header that may come first. */
#include <string.h>

#include "mpeg.h"

enum { SYNC_BYTE = 0xFF, SYNC_BITS = 0xE0, RATE_BITS = 0x0C, PADDED = 0x02 };
enum { STEREO_BITS = 0x00, JOINT_STEREO_BITS = 0x40, MONO_BITS = 0xC0 };
enum { MPEG_2_5, RESERVED_VERSION, MPEG_2, MPEG_1 };
enum { RESERVED_LAYER = 4, LOWEST_BIT_RATE = 0x10, BYTES_IN_A_KILOBIT = 125, ID3V1_BYTES = 128 };

/* MPEG-2 has half these rates, and MPEG-2.5 a quarter. */
static const int rates_of_mpeg1[] = {44100, 48000, 32000};

/* By whether it is MPEG-1, by the layer, and by the code in the head, which counts from 1. */
static const int16_t kilobits_a_second[2][3][MPEG_BIT_RATES] = {
    {
        {32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256},
        {8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
        {8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
    },
    {
        {32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448},
        {32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384},
        {32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
    },
};

/* By whether it is MPEG-1, and whether it is mono. */
static const int side_bytes[2][2] = {{17, 9}, {32, 17}};

static bool is_mono(const byte *head) { return (head[3] & MONO_BITS) == MONO_BITS; }

static int frames_in_a_packet(bool is_mpeg1, int layer)
{
    if (layer == 1)
        return 384;
    return layer == 3 && !is_mpeg1 ? 576 : 1152;
}

bool mpeg_coding_at(Bytes data, int64_t position, MpegCoding *coding)
{
    if (!fits(position, MPEG_HEAD_BYTES, 1, data.size))
        return false;
    const byte *head = data.data + position;
    int version = (head[1] >> 3) & 3;
    int layer = 4 - ((head[1] >> 1) & 3);
    int rate_bits = head[2] & RATE_BITS;
    if (head[0] != SYNC_BYTE || (head[1] & SYNC_BITS) != SYNC_BITS || version == RESERVED_VERSION
        || layer == RESERVED_LAYER || rate_bits == RATE_BITS)
        return false;
    bool is_mpeg1 = version == MPEG_1;
    int halvings = (version != MPEG_1) + (version == MPEG_2_5);
    /* The smallest packet of layer 1 may have no room to list the bands of separate channels. */
    int stereo_bits = layer == 1 ? JOINT_STEREO_BITS : STEREO_BITS;
    *coding = (MpegCoding){
        .is_mpeg1 = is_mpeg1,
        .is_mono = is_mono(head),
        .layer = layer,
        .rate = rates_of_mpeg1[rate_bits >> 2] >> halvings,
        .frames = frames_in_a_packet(is_mpeg1, layer),
        .side_bytes = side_bytes[is_mpeg1][is_mono(head)],
        .smallest_head = {SYNC_BYTE, head[1] | MPEG_NO_CRC, LOWEST_BIT_RATE | rate_bits,
                          is_mono(head) ? MONO_BITS : stereo_bits},
    };
    return mpeg_size_by_head(coding, head) > 0;
}

int mpeg_size_by_head(const MpegCoding *coding, const byte *head)
{
    const byte *model = coding->smallest_head;
    int code = head[2] >> 4;
    if (head[0] != SYNC_BYTE || (head[1] | MPEG_NO_CRC) != model[1]
        || (head[2] & RATE_BITS) != (model[2] & RATE_BITS) || is_mono(head) != coding->is_mono
        || code < 1 || code > MPEG_BIT_RATES)
        return 0;
    int kilobits = kilobits_a_second[coding->is_mpeg1][coding->layer - 1][code - 1];
    int bytes = coding->frames * kilobits * BYTES_IN_A_KILOBIT / coding->rate;
    int padding = (head[2] & PADDED) != 0;
    /* Layer 1 counts in slots of four bytes. */
    return coding->layer == 1 ? (bytes / 4 + padding) * 4 : bytes + padding;
}

int mpeg_size_at(const MpegCoding *coding, Bytes data, int64_t position)
{
    if (data.size - position < MPEG_HEAD_BYTES)
        return 0;
    int size = mpeg_size_by_head(coding, data.data + position);
    return size <= data.size - position ? size : 0;
}

int64_t mpeg_find_ends(const MpegCoding *coding, Bytes data, int64_t *ends, int64_t most)
{
    int64_t position = 0;
    for (int64_t count = 0; count < most; count++) {
        int size = mpeg_size_at(coding, data, position);
        if (!size)
            return count;
        position += size;
        ends[count] = position;
    }
    return most;
}

bool mpeg_may_go_on(Bytes file, int64_t position)
{
    for (; position < file.size; position++) {
        MpegCoding coding;
        if (file.data[position] != SYNC_BYTE || !mpeg_coding_at(file, position, &coding))
            continue;
        int64_t end = position + mpeg_size_at(&coding, file, position);
        bool ends_the_file = end == file.size || end == file.size - ID3V1_BYTES;
        if (end > position && (ends_the_file || mpeg_size_at(&coding, file, end)))
            return true;
    }
    return false;
}

/* A Xing header is a name, four bytes of flags, the fields that they announce, and an encoder's
 * tag. The fields are the count of packets, the count of bytes, a seek table and the quality. */
enum { XING_NAME_BYTES = 4, XING_FIELDS_START = 8, XING_FIELDS = 4, LONGEST_XING = 160 };
enum { HAS_PACKET_COUNT = 1, DELAY_IN_THE_TAG = 21, DECODER_DELAY = 529 };
static const int xing_field_bytes[XING_FIELDS] = {4, 4, 100, 4};

bool mpeg_read_xing(const MpegCoding *coding, Bytes packet, int64_t *delay)
{
    *delay = 0;
    if (coding->layer != 3)
        return false;
    byte xing[LONGEST_XING] = {0};
    int start = MPEG_HEAD_BYTES + coding->side_bytes; /* Even the smallest packet is longer. */
    int64_t size = packet.size - start;
    memcpy(xing, packet.data + start, size < LONGEST_XING ? size : LONGEST_XING);
    if (memcmp(xing, "Xing", XING_NAME_BYTES) && memcmp(xing, "Info", XING_NAME_BYTES))
        return false;

    int flags = xing[XING_FIELDS_START - 1];
    const byte *fields = xing + XING_FIELDS_START;
    bool counts_packets = (flags & HAS_PACKET_COUNT) && memcmp(fields, "\0\0\0\0", 4);
    if (!counts_packets)
        return true;
    const byte *tag = fields;
    for (int field = 0; field < XING_FIELDS; field++)
        if (flags & (1 << field))
            tag += xing_field_bytes[field];
    *delay = DECODER_DELAY;
    if (tag[0]) /* The encoder's own delay has 12 bits. */
        *delay += (tag[DELAY_IN_THE_TAG] << 4) | (tag[DELAY_IN_THE_TAG + 1] >> 4);
    return true;
}
