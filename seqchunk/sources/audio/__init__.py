"""The containers and codecs of audio. Libraries do all of the decoding.

A frame is one sample of each channel. What MPEG and FLAC call a frame is a packet here.
"""
