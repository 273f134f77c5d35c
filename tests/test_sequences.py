from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from seqchunk import DataError, SequenceIterFactory
from seqchunk.sequences import _for_all_tensors
from tests.helpers import frozen, ramps

KEYS = [[f"u{n}", f"u{n + 1}"] for n in range(0, 12, 2)]


def test_sequences_are_padded_and_come_in_the_given_order():
    dataset = ramps(range(1, 13))
    epoch = list(SequenceIterFactory(dataset, KEYS).build_iter(0))
    assert [ids for ids, _ in epoch] == KEYS
    for (first, second), batch in epoch:
        short, long = dataset[first]["x"].tolist(), dataset[second]["x"].tolist()
        assert batch["x"].tolist() == [[*short, 0], long]
        assert batch["x_lengths"].tolist() == [len(short), len(long)]


def test_limited_epochs_walk_through_shuffled_passes():
    factory = SequenceIterFactory(ramps([3] * 12), KEYS, num_iters_per_epoch=4, shuffle=True)
    seen = [ids for epoch in range(3) for ids, _ in factory.build_iter(epoch)]
    assert sorted(seen[:6]) == sorted(seen[6:]) == sorted(KEYS)
    assert seen[:6] != seen[6:]


class Noise:
    def __getitem__(self, key):
        return key, {"x": torch.rand(3), "y": np.random.rand(2)}


def test_augmentation_is_the_same_for_any_workers():
    def epoch(number, workers):
        factory = SequenceIterFactory(
            Noise(), KEYS, num_workers=workers, collate_fn=default_collate
        )
        return frozen(factory.build_iter(number))

    before = torch.get_rng_state()
    assert epoch(1, 0) == epoch(1, 2) != epoch(2, 2)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_missing_key_is_named():
    with pytest.raises(DataError, match=r"dataset\['u3'\]"):
        list(SequenceIterFactory(ramps([3] * 3), KEYS, num_workers=1).build_iter(0))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"x_lengths": 1, "x": np.ones(3)}, "'x_lengths', which seqchunk adds"),
        ({"x": torch.ones(3).bfloat16()}, "id 'a', 'x'.*BFloat16"),
    ],
)
def test_a_sample_that_cannot_be_padded_is_named(sample, message):
    with pytest.raises(DataError, match=message):
        next(SequenceIterFactory({"a": sample}, [["a"]]).build_iter(0))


def test_torchs_private_pytree_still_reaches_every_tensor_of_a_batch():
    """Pinning depends on it, and runs only where there is a GPU."""
    Pair = namedtuple("Pair", "x text")

    def batch(tensor):
        return ["a"], {"x": tensor, "more": [OrderedDict(pair=Pair(tensor, "b")), 3]}

    changed = _for_all_tensors(torch.Tensor.tolist)(batch(torch.arange(2)))
    assert repr(changed) == repr(batch([0, 1]))
