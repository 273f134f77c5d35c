"""Trainers on one process, resumed from every checkpoint."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from seqchunk import ConfigError
from tests.training.data import LENGTHS, Augmented, listed, make, rows

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*no accelerator")


class TwoLoaders(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, pairs):
        self.seen.append([rows(pair) for pair in pairs])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_two_loaders(save_to=None, load_from=None):
    saver = ModelCheckpoint(save_to, "{step}", save_top_k=-1, every_n_train_steps=1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=[saver] if save_to else [],
        enable_checkpointing=bool(save_to),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
    )
    module, loaders = TwoLoaders(), [make(steps_per_epoch=steps).loader() for steps in (5, 2)]
    trainer.fit(module, loaders, ckpt_path=load_from)
    return module.seen


def test_lightning_resumes_two_loaders_of_different_lengths(tmp_path):
    seen = with_two_loaders(save_to=tmp_path)
    short = [listed(make(steps_per_epoch=2).build_iter(epoch)) for epoch in range(5)]
    cycled = [[*short[epoch], *short[epoch + 1], short[epoch + 2][0]] for epoch in range(3)]
    assert [step[1] for step in seen] == [batch for epoch in cycled for batch in epoch]
    for step in range(1, len(seen)):
        assert with_two_loaders(load_from=tmp_path / f"step={step}.ckpt") == seen[step:], step


class OneLoader(TwoLoaders):
    def training_step(self, pair):
        self.seen.append(pair[0])
        return self.weight.sum()


def whole_sequences(limit):
    return make(chunk_length="whole", batch_size=None, batch_frames=limit, max_length=60).loader()


@pytest.mark.parametrize("limits", [(120, 120), (60, 300), (300, 60)])
def test_lightning_goes_on_with_the_sequences_that_it_has_not_seen(tmp_path, limits):
    def fit(limit, load_from=None):
        saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=4 if load_from else 2,
            callbacks=[] if load_from else [saver],
            enable_checkpointing=not load_from,
            enable_model_summary=False,
            enable_progress_bar=False,
            logger=False,
        )
        module = OneLoader()
        trainer.fit(module, whole_sequences(limit), ckpt_path=load_from)
        return module.seen

    seen = fit(limits[0])
    steps = len(seen) // 2
    for step in (1, steps - 1, steps, steps + 1):
        batches = seen[:step] + fit(limits[1], tmp_path / f"step={step}.ckpt")
        if limits[0] == limits[1]:
            assert batches[: len(seen)] == seen
        names = [name for ids in batches for name in ids]
        assert len(names) > 2 * len(LENGTHS)
        for first in range(0, len(names), len(LENGTHS)):
            one_pass = names[first : first + len(LENGTHS)]
            assert len(set(one_pass)) == len(one_pass), step


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, x, speaker, x_lengths=None):
        self.seen.append(x.tolist())
        return {"loss": (self.weight * torch.dropout(x / 1e4, 0.5, True)).square().mean()}


def with_transformers(folder, transform, accumulation, settings, load_from=None):
    transformers = pytest.importorskip("transformers")

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return make(transform=transform, **settings).loader().for_transformers()

    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=2,
        gradient_accumulation_steps=accumulation,
        save_steps=1,
        save_strategy="no" if load_from else "steps",
        learning_rate=0.1,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    model = Model()
    Trainer(model, arguments).train(load_from)
    return model.seen, model.weight.item()


@pytest.mark.parametrize(
    ("accumulation", "settings"),
    [
        (1, {"chunk_length": "4,16"}),
        (3, {"chunk_length": "4,16"}),
        (2, {"chunk_length": "whole", "batch_frames": 250}),
    ],
)
def test_the_transformers_trainer_resumes_without_reading_what_it_skips(
    tmp_path, accumulation, settings
):
    read = []

    def noting(chunk, rng):
        read.append(chunk)
        return chunk

    seen, weight = with_transformers(tmp_path, noting, accumulation, settings)
    loader = make(**settings).loader()
    assert seen == [batch["x"].tolist() for _ in range(2) for _, batch in loader]
    updates = -(-len(loader) // accumulation)
    for update in {1, updates - 1, updates, updates + 1}:
        read.clear()
        resumed = with_transformers(
            tmp_path, noting, accumulation, settings, tmp_path / f"checkpoint-{update}"
        )
        step = update // updates * len(loader) + update % updates * accumulation
        assert resumed == (seen[step:], weight)
        assert len(read) == sum(map(len, seen[step:]))


@pytest.mark.parametrize("told", ["the original", "the copy", "the original, and the copy 0"])
def test_a_resume_gets_its_epoch_whichever_loader_the_trainer_tells(told):
    accelerate = pytest.importorskip("accelerate")
    loader = make().loader()
    expected = [[batch["x"].tolist() for _, batch in loader] for _ in range(4)]
    original = make().loader().for_transformers()
    if told != "the copy":
        original.set_epoch(2)
    copy = accelerate.skip_first_batches(original, 3)
    if told != "the original":
        copy.set_epoch(2 if told == "the copy" else 0)
    assert [batch["x"].tolist() for batch in copy] == expected[2][3:]
    for epoch in (3, 1):
        original.set_epoch(epoch)
        assert [batch["x"].tolist() for batch in original] == expected[epoch]


def test_the_transformers_trainer_needs_a_length():
    with pytest.raises(ConfigError, match="set steps_per_epoch"):
        make(Augmented()).loader().for_transformers()
