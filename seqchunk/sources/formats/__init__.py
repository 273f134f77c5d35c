"""The formats of arrays and tables. A format reads headers, and decodes what is not raw."""
