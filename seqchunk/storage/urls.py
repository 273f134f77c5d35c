from seqchunk.storage.remote import is_url as is_url  # MOVED
