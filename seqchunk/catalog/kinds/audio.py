"""The stream types of audio."""

from dataclasses import replace

from seqchunk.catalog.kinds.base import StreamType
from seqchunk.catalog.kinds.files import file_type
from seqchunk.sources.audio.sound import Sound

SUFFIXES = (
    *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".nist", ".aif", ".aiff"),
    *(".aifc", ".au", ".snd", ".caf", ".w64", ".rf64", ".voc", ".m4a", ".aac", ".wma"),
)
# Such files often lie beside a corpus, as the videos that it came from, so a folder that holds
# other audio passes them over.
FFMPEG_SUFFIXES = (
    *(".m4b", ".mp4", ".m4v", ".mov", ".3gp", ".webm", ".weba", ".mka", ".mkv", ".avi", ".flv"),
    *(".wmv", ".asf", ".ac3", ".eac3", ".dts", ".amr", ".ape", ".wv", ".tta", ".mpc", ".mp2"),
    *(".mpg", ".mpeg", ".ts", ".spx", ".ogv"),
)


def _audio_type(name: str) -> StreamType:
    return file_type(name, lambda spec: Sound(spec.seek), "seek")


SOUND = replace(
    _audio_type("sound"),
    suffixes=SUFFIXES,
    named_suffixes=FFMPEG_SUFFIXES,
    told_by_entry=lambda spec, entry: entry.endswith("|"),
)
# These two only say that the path is a manifest, whatever its name.
LHOTSE = _audio_type("lhotse")
NEMO = _audio_type("nemo")
