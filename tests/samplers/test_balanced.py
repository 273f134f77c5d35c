from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Dataset, Subset, TensorDataset

from seqchunk.errors import ConfigError
from seqchunk.samplers import BalancedRandomBatchSampler as Sampler

LABELS = st.lists(st.integers(0, 5), min_size=1, max_size=80)
CODES = [2, 0, 0, 1, 0, 2, 0, 0, 1, 0, 0, 2] * 3


def flat(batches):
    return [index for batch in batches for index in batch]


class Labelled(Dataset):
    def __init__(self, count, **attributes):
        self.count = count
        vars(self).update(attributes)

    def __len__(self):
        return self.count


@dataclass
class Speaker:
    number: int


@given(LABELS, st.integers(1, 12), st.booleans())
def test_every_item_once_and_the_tail_last(labels, size, balance):
    sampler = Sampler(labels, size, balance=balance)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(flat(batches)) == list(range(len(labels)))
    assert all(len(batch) == size for batch in batches[:-1])
    if len(labels) >= size:
        whole = Sampler(labels, size, balance=balance, drop_last=True)
        assert list(whole) == [batch for batch in batches if len(batch) == size]
        assert len(whole) == len(labels) // size


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.integers(0, 99))
def test_two_classes_are_as_even_as_whole_numbers_allow(zeros, ones, size, seed):
    labels = [0] * zeros + [1] * ones
    share = size * ones / len(labels)
    for batch in Sampler(labels, size, seed=seed):
        assert len(batch) < size or abs(sum(labels[index] for index in batch) - share) < 1


def test_many_classes_stay_near_their_shares():
    sizes = [500, 250, 130, 70, 37, 13]
    labels = np.repeat(range(6), sizes)
    for batch in Sampler(labels, 50):
        assert np.abs(np.bincount(labels[batch], minlength=6) - np.array(sizes) / 20).max() < 2


def test_rare_classes_meet_many_others():
    labels = np.repeat(range(100), 50)
    met = {c for batch in Sampler(labels, 10) if 0 in labels[batch] for c in labels[batch]}
    assert len(met) > 80


@given(LABELS, st.integers(1, 12))
def test_oversampling_gives_equal_shares_of_everything(labels, size):
    sampler = Sampler(labels, size, oversample=True)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert set(flat(batches)) == set(range(len(labels)))
    for batch in batches:
        shares = [sum(labels[index] == label for index in batch) for label in set(labels)]
        assert len(batch) == size and max(shares) - min(shares) <= 1


@given(LABELS, st.integers(1, 8), st.integers(2, 5))
def test_ranks_make_equal_steps_and_repeat_only_if_items_run_out(labels, size, world):
    seen = Counter()
    for rank in range(world):
        sampler = Sampler(labels, size, rank=rank, world_size=world)
        batches = list(sampler)
        assert len(batches) == len(sampler) == -(-len(labels) // (size * world))
        assert all(0 < len(batch) <= size for batch in batches)
        seen.update(flat(batches))
    assert set(seen) == set(range(len(labels)))
    assert seen.total() == max(len(labels), len(sampler) * world)


def test_each_rank_gets_balanced_batches():
    labels = np.repeat([0, 1], [900, 100])
    for rank in range(4):
        sampler = Sampler(labels, 20, drop_last=True, rank=rank, world_size=4)
        assert [(len(batch), labels[batch].sum()) for batch in sampler] == [(20, 2)] * 12


@pytest.mark.parametrize(
    "source",
    [
        np.array(CODES) * -1000,
        np.array(CODES).astype(str),
        np.array(CODES)[:, None],
        torch.tensor(CODES).bfloat16(),
        torch.eye(3)[CODES],
        list(torch.tensor(CODES)),
        [(None, "a", 2.5)[code] for code in CODES],
        [float(code or "nan") for code in CODES],
        np.array([code or np.nan for code in CODES]),
        [{"tags": [code]} for code in CODES],
        [Speaker(code) for code in CODES],
        Labelled(36, targets=CODES),
        Labelled(36, target_tensor=torch.tensor(CODES)),
        TensorDataset(torch.rand(36, 2), torch.tensor(CODES)),
        Subset(Labelled(37, targets=[*CODES[::-1], 7]), range(35, -1, -1)),
    ],
)
def test_labels_of_any_kind_give_the_same_batches(source):
    assert list(Sampler(source, 6)) == list(Sampler(CODES, 6))


def test_a_subset_s_own_targets_come_first():
    subset = Subset(Labelled(36, targets=[0] * 36), range(36))
    subset.targets = CODES
    assert list(Sampler(subset, 6)) == list(Sampler(CODES, 6))


def test_samples_in_place_of_labels_are_pointed_out(caplog):
    Sampler(CODES, 6)
    assert not caplog.records
    Sampler(list(enumerate(CODES)), 6)
    assert "all 36 labels differ" in caplog.text


def test_a_plain_shuffle_needs_no_labels():
    order = flat(Sampler(Labelled(50), 8, balance=False))
    assert order != sorted(order) == list(range(50))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"num_epochs": 0}, "num_epochs"),
        ({"data_source": []}, "data_source is empty"),
        ({"data_source": Labelled(4)}, "without .targets"),
        ({"data_source": Labelled(4, targets=[0, 1])}, "4 items but 2 labels"),
        ({"balance": False, "oversample": True}, "oversample"),
        ({"batch_size": 37, "drop_last": True}, "36 items fill no batch"),
        ({"drop_last": True, "rank": 0, "world_size": 10}, "on 10 rank"),
        ({"data_source": Labelled(4, targets=len)}, "without .targets"),
        ({"data_source": np.arange(10**5).clip(50000), "oversample": True}, "50000 classes"),
        ({"path": 3}, "path must be a folder"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        Sampler(**{"data_source": CODES, "batch_size": 4, **settings})
