"""The containers and codecs of audio. Libraries do all of the decoding."""
