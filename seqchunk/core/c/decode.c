/* One row of a table of decodes: check its bounds, open its file, and call its codec. */
#include <errno.h>
#include <stdlib.h>

#include "decode.h"
#include "ogg.h"
#include "resample.h"

/* These are the columns and the codecs of ../decodes.py. */
typedef struct {
    int64_t file, offset, size, codec, layout, length, rate, start, count, place;
    int64_t from_byte, to_byte, mark, filter, new_start, new_count;
} Row;
_Static_assert(sizeof(Row) == DECODE_COLUMNS * sizeof(int64_t), "a row has a field for each column");

enum { UNCODED, FLAC, MP3, OGG, OGG_FROM_START, CODECS };

static int raw_decode(Input *input, Span *span, int64_t frame_bytes)
{
    if (!fits(0, span->start + span->count, frame_bytes, input->size))
        return ENDED;
    return input_read(input, span->start * frame_bytes, span->count * frame_bytes, span->out);
}

static Codec *const codecs[CODECS] = {
    [UNCODED] = NULL,
    [FLAC] = flac_decode,
    [MP3] = mp3_decode,
    [OGG] = ogg_decode,
    [OGG_FROM_START] = ogg_decode_from_start,
};

typedef struct {
    const Row *row;
    const Layout *layout;
    Input input;
    Span span;
} Call;

static int64_t stored_frame_bytes(const Layout *layout)
{
    return layout->groups * layout->channels * layout->stored_size;
}

static int call_codec(int fd, void *argument)
{
    Call *call = argument;
    call->input.fd = fd;
    if (call->row->codec == UNCODED)
        return raw_decode(&call->input, &call->span, stored_frame_bytes(call->layout));
    Codec *codec = codecs[call->row->codec];
    return codec ? codec(&call->input, &call->span) : DECLINED;
}

/* Fills `stored`, which has room for them, with the row's frames as its layout stores them. */
static int read_stored(const Table *table, int64_t number, const Row *row, void *stored, bool keep)
{
    const Layout *layout = &table->layouts[row->layout];
    Call call = {
        .row = row,
        .layout = layout,
        .input = {.start = row->offset, .size = row->size, .piece_count = table->memory_count,
                  .pieces = table->memories, .piece_starts = table->memory_starts},
        .span = {.length = row->length, .rate = row->rate, .start = row->start,
                 .count = row->count, .channels = (int)(layout->groups * layout->channels),
                 .is_int16 = layout->stored_size == 2, .from_byte = row->from_byte,
                 .to_byte = row->to_byte, .mark = row->mark, .out = stored},
    };
    int status;
    if (row->file == -1) {
        status = call_codec(-1, &call);
    } else {
        File file;
        status = look_up(table, row->file, &file);
        if (status == DONE)
            status = with_file(&file, keep, call_codec, &call);
    }
    int64_t *details = table->details + 2 * number;
    details[0] = status == MISSING ? call.input.missing_start : call.span.damaged_from;
    details[1] = call.input.missing_stop;
    return status;
}

static int read_resampled(const Table *table, int64_t number, const Row *row, Bytes out, bool keep)
{
    const Layout *layout = &table->layouts[row->layout];
    if (row->filter < 0 || row->filter >= table->filter_count
        || !fits(0, row->count, stored_frame_bytes(layout), INT64_MAX)
        || !fits(row->place, row->new_count, layout->groups * group_size(layout), out.size)
        || (uintptr_t)(out.data + row->place) % sizeof(float))
        return OUT_OF_BOUNDS;
    Frames stored = {malloc(row->count * stored_frame_bytes(layout)), row->start, row->count};
    Frames wanted = {out.data + row->place, row->new_start, row->new_count};
    int status = stored.data ? read_stored(table, number, row, stored.data, keep) : ENOMEM;
    if (status == DONE)
        status = resample(&table->filters[row->filter], layout, &stored, &wanted);
    free(stored.data);
    return status;
}

static bool is_sound(const Table *table, const Row *row)
{
    if (row->layout < 0 || row->layout >= table->layout_count || row->codec < 0
        || row->codec >= CODECS || !fits(row->offset, row->size, 1, INT64_MAX))
        return false;
    const Layout *layout = &table->layouts[row->layout];
    bool is_decoded_type = layout->stored_size == 2 || layout->stored_size == 4;
    return row->count > 0 && fits(row->start, row->count, 1, row->length)
        && layout->groups * layout->channels <= MOST_CHANNELS
        && (row->codec == UNCODED || is_decoded_type);
}

int decode_one(const Table *table, int64_t number, Bytes out, bool keep_files)
{
    union {
        int64_t columns[DECODE_COLUMNS];
        Row row;
    } copy; /* A copy, so that what was checked is what is used. */
    for (int column = 0; column < DECODE_COLUMNS; column++)
        copy.columns[column] = table->columns[column * table->extents + number];
    const Row *row = &copy.row;
    if (!is_sound(table, row))
        return OUT_OF_BOUNDS;
    if (row->filter != -1)
        return read_resampled(table, number, row, out, keep_files);
    const Layout *layout = &table->layouts[row->layout];
    if (!fits(row->place, row->count, stored_frame_bytes(layout), out.size))
        return OUT_OF_BOUNDS;
    byte *stored = out.data + row->place;
    if (row->codec != UNCODED && (uintptr_t)stored % layout->stored_size)
        return OUT_OF_BOUNDS;
    return read_stored(table, number, row, stored, keep_files);
}
