"""Reading what a stream's path lists.

`detect` decides how a path is read, and the reader that it chose gives a `Manifest`.
"""
