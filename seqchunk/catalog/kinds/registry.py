"""Every stream type, and every reader of tables. The first that fits is taken."""

from seqchunk.catalog.kinds import audio, events, files, labels, rttm, stores
from seqchunk.manifests import folders, headed, tars, texts
from seqchunk.prepared import reading

TYPES = {
    each.name: each
    for each in (
        audio.SOUND,
        files.NPY,
        files.KALDI_ARK,
        files.RAW,
        headed.COLUMNS,
        stores.HDF5,
        stores.ZARR,
        labels.TEXT_INT,
        labels.LABEL,
        labels.NUMBER,
        rttm.RTTM,
        events.EVENTS,
        audio.LHOTSE,
        audio.NEMO,
        reading.PACKED,
        reading.INDEXED,
    )
}

READERS = (
    tars.TARS,
    headed.HEADED,
    folders.FOLDER,
    texts.TEXT_TABLE,
)
