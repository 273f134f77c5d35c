/* What the files of the Ogg decoder share. */
#ifndef SEQCHUNK_OGG_H
#define SEQCHUNK_OGG_H

#include "decode.h"

#pragma GCC visibility push(hidden)

/* oggpages.c */

/* The flags say that a page continues a packet, or that it is its stream's first or last. */
enum { OGG_CONTINUES = 1, OGG_FIRST = 2, OGG_LAST = 4 };
/* A page is a head, which ends with the count of segments, then their sizes, and then the body. */
enum { OGG_HEAD_BYTES = 27 };

typedef struct {
    int64_t start, end;   /* In the bytes that were read. */
    int flags;
    int64_t granule;
    uint32_t serial, number;
    int64_t packet_count; /* The packets of its run that have ended when it ends. */
} OggPage;

typedef struct {
    const byte *data;
    int64_t size;
    int64_t page_start; /* Of the page on which it begins. */
    int64_t time;       /* At its end, in granules. */
} OggPacket;

/* Intact pages of one stream that follow each other, and the whole packets in them. */
typedef struct {
    int64_t size; /* The bytes that the pages take. */
    int64_t page_count, packet_count;
    OggPage *pages;
    OggPacket *packets;
    byte *body;   /* Joined packets lie here, one after another. */
    bool ends_within_a_packet;
    int64_t start_time; /* At which the output of a decoder starts, if it gets all the packets. */
} OggRun;

/* How much is done with the pages. Without JOINS, only a packet's first segment lies at its `data`,
 * which is among the bytes that were read. That is enough to time it. */
enum { OGG_CHECKS_CRCS = 1, OGG_JOINS = 2, OGG_IN_FULL = OGG_CHECKS_CRCS | OGG_JOINS };

/* Reads pages from the start of `data` for as long as they make a run, or until `enough` packets
 * have ended. It gives DONE or ENOMEM, and either way the run must be freed. */
int ogg_read_run(Bytes data, int64_t enough, int care, OggRun *run);
void ogg_free_run(OggRun *run);
bool ogg_follows(const OggPage *page, const OggPage *before, bool is_within_a_packet);

/* Returns a file of these headers and packets, whose granules count from `origin`. The caller frees
 * its data, which is NULL if there was no memory. */
Bytes ogg_write(const OggPacket *headers, int header_count, const OggPacket *packets, int64_t count,
                int64_t origin);

/* oggcodecs.c */

enum { OPUS_RATE = 48000, OGG_MOST_HEADERS = 3, OGG_LONGEST_FIRST_HEADER = 254 };

/* What a stream's headers say. It points into itself and into them. */
typedef struct {
    bool is_opus, states_rate;
    int granules_per_frame;
    int delay; /* The time that a decoder gives before frame 0. */
    int header_count;
    OggPacket headers[OGG_MOST_HEADERS]; /* The least that a decoder needs. It skips nothing. */
    byte opus_header[OGG_LONGEST_FIRST_HEADER];
    int quarter_by_first_byte[256];      /* Of a Vorbis packet's window, or 0 if it has none. */
} OggCodec;

/* Returns how many packets are headers in a file that starts so, or 0 if it is not for the core. */
int ogg_header_count(Bytes start_of_file);
bool ogg_parse_headers(const OggPacket *first, const OggPacket *last, OggCodec *codec);
/* Gives each packet its time, as counted by a decoder that starts with the first. Returns false if
 * one holds no audio. */
bool ogg_time_packets(const OggCodec *codec, OggRun *run);

/* ogg.c */

/* The first gives any span of Vorbis, and one of Opus in tiles. The second gives Opus exactly. */
Codec ogg_decode, ogg_decode_from_start;

/* Steady pages are intact, follow each other, are not flagged as last, and have granules that
 * advance by what their packets give. Each on which a whole packet ends has a row. */
typedef struct {
    int64_t granule, last_packet_start, end;
} OggRow;

typedef struct {
    OggRow *rows; /* The caller frees them. They are NULL if there was no memory. */
    int64_t count;
    int64_t start_granule; /* At which the output starts. It is not below 0. */
} OggRows;

/* Finds the steady pages with which these bytes of audio start. */
OggRows ogg_find_steady_pages(Bytes data, const OggCodec *codec, uint32_t serial, bool checks_crcs);

#pragma GCC visibility pop

#endif
