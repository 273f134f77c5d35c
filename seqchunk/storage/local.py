from seqchunk.storage.blob import identity_of as identity_of  # MOVED
from seqchunk.storage.blob import read_into as read_into  # MOVED
