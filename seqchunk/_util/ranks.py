"""Tells which of the training processes this is."""

import torch.distributed

from seqchunk._util import values
from seqchunk.errors import ConfigError


def check_ranks(rank: object, world_size: object) -> tuple[int | None, int | None]:
    """Returns the two settings as numbers. Either may be left to `torch.distributed`."""
    number = values.optional_whole("rank", rank, 0)
    size = values.optional_whole("world_size", world_size, 1, 2**20)
    if number is not None and size is not None and number >= size:
        raise ConfigError(f"rank must be below world_size, got rank {number} of {size}")
    return number, size


def group_size() -> int:
    """Returns the size of the process group that exists at this moment, or 0."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return 0


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fills in what was not given from the process group that exists now."""
    members = group_size() or 1
    group = f"has {members} ranks" if group_size() else "is not initialised"
    if world_size is None:
        if rank is not None and rank >= members:
            raise ConfigError(
                f"rank is {rank}, but no world_size was given and torch.distributed {group}: "
                "pass world_size too"
            )
        world_size = members
    if rank is None:
        # The group's numbers would leave some shares unread, or fail on some ranks only.
        if world_size not in (1, members):
            raise ConfigError(
                f"world_size is {world_size}, but no rank was given and torch.distributed "
                f"{group}: pass rank too"
            )
        rank = torch.distributed.get_rank() if world_size > 1 else 0
    return rank, world_size
