from seqchunk.manifests.manifest import Manifest as Table  # noqa: F401  # MOVED
from seqchunk.manifests.tables import read_lines  # noqa: F401  # MOVED
