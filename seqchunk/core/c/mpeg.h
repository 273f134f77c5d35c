/* The packets of MPEG audio. ../../sources/audio/mpeg.py is the twin, and shows a packet's head. */
#ifndef SEQCHUNK_MPEG_H
#define SEQCHUNK_MPEG_H

#include "decode.h"

#pragma GCC visibility push(hidden)

enum { MPEG_HEAD_BYTES = 4, MPEG_NO_CRC = 0x01, MPEG_BIT_RATES = 14 };
enum { MPEG_LONGEST_PACKET = 2881, MPEG_FEWEST_FRAMES = 384 }; /* Both are of one packet. */

/* What all packets of a stream share. */
typedef struct {
    bool is_mpeg1, is_mono;
    int layer, rate;
    int frames;     /* In one packet. */
    int side_bytes; /* In layer 3, side information follows the head and the CRC. */
    byte smallest_head[MPEG_HEAD_BYTES]; /* That of a packet at the lowest bit rate. */
} MpegCoding;

/* Gives false if no packet's head lies at this position. */
bool mpeg_coding_at(Bytes data, int64_t position, MpegCoding *coding);
/* Gives the size of a packet by its head, or 0 if that is no head of this coding. */
int mpeg_size_by_head(const MpegCoding *coding, const byte *head);
/* Gives the size of the packet at this position, or 0 if none lies whole within the data. */
int mpeg_size_at(const MpegCoding *coding, Bytes data, int64_t position);
/* Writes the ends of up to `most` packets that follow each other, and gives their number. */
int64_t mpeg_find_ends(const MpegCoding *coding, Bytes data, int64_t *ends, int64_t most);
/* Tells whether a packet from this position on is followed by another, or by the file's end. */
bool mpeg_may_go_on(Bytes file, int64_t position);
/* Gives whether a whole packet is a Xing header, and the frames that lie before the recording. */
bool mpeg_read_xing(const MpegCoding *coding, Bytes packet, int64_t *delay);

#pragma GCC visibility pop

#endif
