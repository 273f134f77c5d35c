from seqchunk.plan.report import Losses  # noqa: F401  # MOVED
