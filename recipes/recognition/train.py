"""Learns to transcribe speech with CTC, from whole utterances and their text."""

import argparse
from collections.abc import Callable
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from readers import write_readers
from torch import Tensor, nn
from torch.nn.functional import ctc_loss

import seqchunk

RECIPE = Path(__file__).with_name("recipe.yaml")
ALPHABET = "_ 'ABCDEFGHIJKLMNOPQRSTUVWXYZ"  # The first is CTC's blank.
WINDOW = 400
HOP = 320


def tokenise(row: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """The rows' tokens differ in length, so seqchunk pads them and adds `tokens_lengths`."""
    row["tokens"] = np.array([ALPHABET.index(letter) for letter in row["text"]], np.int64)
    return row


class Recogniser(nn.Module):
    """From (batch, time) audio to (batch, time // HOP + 1, letter) log probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(WINDOW // 2 + 1, 96, 1),
            nn.BatchNorm1d(96),
            nn.ReLU(),
            nn.Conv1d(96, 96, 5, padding=2),
            nn.BatchNorm1d(96),
            nn.ReLU(),
            nn.Conv1d(96, len(ALPHABET), 3, padding=1),
        )

    def forward(self, speech: Tensor) -> Tensor:
        window = torch.hann_window(WINDOW)
        spectrum = torch.stft(speech, WINDOW, HOP, window=window, return_complex=True)
        return self.layers(spectrum.abs().log1p()).mT.log_softmax(-1)


def edit_distance(said: str, heard: str) -> int:
    costs = list(range(len(heard) + 1))
    for row, letter in enumerate(said, 1):
        above = costs
        costs = [row]
        for column, guess in enumerate(heard):
            costs.append(
                min(above[column] + (letter != guess), above[column + 1] + 1, costs[-1] + 1)
            )
    return costs[-1]


@torch.no_grad()
def error_rate(model: Callable[[Tensor], Tensor], valid: seqchunk.ChunkIterFactory) -> float:
    """Wrong, missed and invented characters over all characters, with greedy decoding."""
    errors = characters = 0
    for _, batch in valid.build_iter(epoch=1):
        paths = model(batch["speech"]).argmax(-1)
        frames = batch["speech_lengths"] // HOP + 1
        for path, length, text in zip(paths, frames, batch["text"], strict=True):
            heard = "".join(
                ALPHABET[token] for token in path[:length].unique_consecutive() if token
            )
            errors += edit_distance(text, heard)
            characters += len(text)
    return errors / characters


def main(data: Path | None, out: Path, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    out.mkdir(parents=True, exist_ok=True)
    data = data or write_readers(out / "synthetic")
    train = seqchunk.from_recipe(RECIPE, folder=data, transform=tokenise)
    valid = seqchunk.from_recipe(RECIPE, "valid", folder=data)
    model = Recogniser()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    print(f"step 0: held-out character error {100 * error_rate(model.eval(), valid):.2f} %")

    model.train()
    epochs = chain.from_iterable(repeat(train.loader()))  # each pass is the next epoch
    for step, (_, batch) in enumerate(islice(epochs, steps), 1):
        scores = model(batch["speech"]).transpose(0, 1)
        frames = batch["speech_lengths"] // HOP + 1
        loss = ctc_loss(scores, batch["tokens"], frames, batch["tokens_lengths"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    torch.save(model.state_dict(), out / "model.pt")
    print(f"step {steps}: held-out character error {100 * error_rate(model.eval(), valid):.2f} %")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="LibriSpeech, with train-clean-100 and dev-clean")
    parser.add_argument("--out", type=Path, default="exp/recognition", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    main(**vars(parser.parse_args()))
