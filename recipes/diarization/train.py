"""Learns who speaks when, from chunks of long recordings and the turns in an RTTM file."""

import argparse
from collections.abc import Callable
from itertools import chain, islice, permutations, repeat
from pathlib import Path

import torch
from meetings import write_meetings
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

import seqchunk

RECIPE = Path(__file__).with_name("recipe.yaml")
HOP = 400  # as in recipe.yaml
SPEAKERS = 3  # the most in one chunk; a recording may have any number


class Diarizer(nn.Module):
    """From (batch, time) audio to (batch, time / HOP, SPEAKERS) logits."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(HOP // 2 + 1, 64, 1),
            nn.GroupNorm(1, 64),
            nn.ReLU(),
            nn.Conv1d(64, 64, 5, padding=2),
            nn.GroupNorm(1, 64),
            nn.ReLU(),
            nn.Conv1d(64, SPEAKERS, 5, padding=2),
        )

    def forward(self, speech: Tensor) -> Tensor:
        # Chunks start and end on a label frame, so these frames line up with the labels.
        frames = speech.unflatten(1, (-1, HOP)) * torch.hann_window(HOP)
        return self.layers(torch.fft.rfft(frames).abs().log1p().mT).mT


def best_order(logits: Tensor, activity: Tensor) -> Tensor:
    """The labels of each chunk's most active speakers, in the order that suits the logits best."""
    activity = pad(activity, (0, SPEAKERS))
    busiest = activity.sum(1, keepdim=True).topk(SPEAKERS).indices
    activity = activity.take_along_dim(busiest, 2)
    orders = torch.stack([activity[..., order] for order in permutations(range(SPEAKERS))])
    return orders[(orders * logits).sum((2, 3)).argmax(0), range(len(logits))]


@torch.no_grad()
def error_rate(model: Callable[[Tensor], Tensor], valid: seqchunk.ChunkIterFactory) -> float:
    """Missed, invented and confused speech over all speech. Speakers are matched in each chunk."""
    errors = speech = 0.0
    for _, batch in valid.build_iter(epoch=1):
        activity = batch["activity"]
        real = torch.arange(activity.shape[1]) < batch["activity_lengths"][:, None]
        said = (model(batch["speech"]) > 0) * real[..., None]
        right = (said * best_order(said, activity)).sum()
        errors += float(torch.maximum(said.sum(2), activity.sum(2)).sum() - right)
        speech += float(activity.sum())
    return errors / speech


def main(data: Path | None, out: Path, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    out.mkdir(parents=True, exist_ok=True)
    data = data or write_meetings(out / "synthetic")
    train = seqchunk.from_recipe(RECIPE, folder=data)
    valid = seqchunk.from_recipe(RECIPE, "valid", folder=data)
    model = Diarizer()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    print(f"step 0: held-out diarization error {100 * error_rate(model, valid):.2f} %")

    epochs = chain.from_iterable(repeat(train.loader()))  # each pass is the next epoch
    for step, (_, batch) in enumerate(islice(epochs, steps), 1):
        logits = model(batch["speech"])
        loss = binary_cross_entropy_with_logits(logits, best_order(logits, batch["activity"]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    torch.save(model.state_dict(), out / "model.pt")
    print(f"step {steps}: held-out diarization error {100 * error_rate(model, valid):.2f} %")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="your folder of {train,valid}/{audio/,rttm}")
    parser.add_argument("--out", type=Path, default="exp/diarization", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    main(**vars(parser.parse_args()))
