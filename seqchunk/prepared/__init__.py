"""Packs and indexes: their format, and how they are written and read.

A pack holds a corpus's frames, decoded. An index holds only where they lie. Both are a folder with
a recipe, and in it a folder of columns for each stream.

    format.py    one stream's folder: its head, its columns and its shards
    reading.py   opens such a folder, as the kinds `packed` and `indexed`
    writing.py   stores one stream of an open catalog in such a folder
    output.py    the whole folder: all splits and corpora, and the new recipe
    pack.py      `write_pack`
    index.py     `write_index`, and the folder in which ranks and runs share its blocks

The catalog imports reading.py, so that and format.py import nothing from above the catalog.
"""
