from seqchunk.plan.settings import Candidates, Lengths, parse_lengths  # noqa: F401  # MOVED
