from seqchunk.plan.visits import Inventory as Catalog  # noqa: F401  # MOVED
from seqchunk.plan.visits import visit_order  # noqa: F401  # MOVED
