"""Separates two voices: a plain loop that resumes exactly, and also runs under torchrun."""

import argparse
from itertools import islice
from pathlib import Path

import soundfile
import torch
import torch.distributed as dist
from mixtures import write_mixtures
from torch import Tensor, nn

import seqchunk

RECIPE = Path(__file__).with_name("recipe.yaml")
RATE = 8000  # as in recipe.yaml


class Separator(nn.Module):
    """Masks the spectrogram of a (batch, time) mixture, and gives (batch, time, 2)."""

    def __init__(self) -> None:
        super().__init__()
        self.masks = nn.Sequential(
            nn.Conv1d(257, 128, 1),
            nn.GroupNorm(1, 128),
            nn.ReLU(),
            nn.Conv1d(128, 128, 5, padding=2),
            nn.GroupNorm(1, 128),
            nn.ReLU(),
            nn.Conv1d(128, 2 * 257, 1),
            nn.Sigmoid(),
        )

    def forward(self, mix: Tensor) -> Tensor:
        window = torch.hann_window(512)
        spectrum = torch.stft(mix, 512, 256, window=window, return_complex=True)
        masks = self.masks(spectrum.abs().log1p()).chunk(2, dim=1)
        voices = [
            torch.istft(spectrum * m, 512, 256, window=window, length=mix.shape[1]) for m in masks
        ]
        return torch.stack(voices, -1)


def si_snr(voices: Tensor, sources: Tensor) -> Tensor:
    """Scale-invariant SNR in dB of (..., time, 2) signals, in the better of the two orders."""
    dots = voices.mT @ sources
    target = dots**2 / (sources.square().sum(-2).unsqueeze(-2) + 1e-8)
    noise = (voices.square().sum(-2).unsqueeze(-1) - target).clamp(min=0)
    db = 10 * torch.log10((target + 1e-8) / (noise + 1e-8))
    return torch.maximum(db[..., 0, 0] + db[..., 1, 1], db[..., 0, 1] + db[..., 1, 0]) / 2


def evaluate(model: Separator, valid: seqchunk.ChunkIterFactory, out: Path) -> float:
    """Separates whole recordings chunk by chunk, saves them, and gives the mean SI-SNR gain."""
    last_start, last = 0, torch.empty(0)

    def separate(batch: dict[str, Tensor]) -> Tensor:
        # The voices come in either order: follow the chunk before, where the two overlap.
        nonlocal last_start, last
        voices = model(batch["mix"])
        for start, chunk in zip(batch["chunk_starts"].tolist(), voices, strict=True):
            if start > 0:
                shared = last[start - last_start :]
                match = shared.T @ chunk[: len(shared)]
                if match.flip(1).trace() > match.trace():
                    chunk.copy_(chunk.flip(1))
            last_start, last = start, chunk
        return voices

    gains = []
    for name, voices in seqchunk.stitch(valid, separate):
        whole = {key: torch.from_numpy(audio) for key, audio in valid.dataset[name][1].items()}
        sources = torch.stack([whole["s1"], whole["s2"]], -1)
        gains.append(si_snr(voices, sources) - si_snr(whole["mix"][:, None].expand(-1, 2), sources))
        path = out / "separated" / f"{name}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, voices.numpy(), RATE, "FLOAT")
    return float(torch.stack(gains).mean())


def main(data: Path | None, out: Path, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    leader = not dist.is_initialized() or dist.get_rank() == 0
    out.mkdir(parents=True, exist_ok=True)
    if leader and data is None:
        write_mixtures(out / "synthetic")
    data = data or out / "synthetic"
    model = Separator()
    # Wrapping waits for every rank, so the data is there from here on.
    shared = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    train = seqchunk.from_recipe(RECIPE, folder=data)  # each rank gets its own share
    valid = seqchunk.from_recipe(RECIPE, "valid", folder=data)

    checkpoint = out / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        step, batches = saved["step"], train.resume(saved["batches"])
    else:
        step, batches = 0, train.build_iter(epoch=1)
    if leader:
        print(f"step {step}: held-out SI-SNR gain {evaluate(model, valid, out):.2f} dB")

    while step < steps:
        for _, batch in islice(batches, steps - step):
            sources = torch.stack([batch["s1"], batch["s2"]], -1)
            loss = -si_snr(shared(batch["mix"]), sources).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if leader and (step % 100 == 0 or step == steps):
                print(f"step {step}, epoch {batches.epoch}: loss {loss.item():.2f}")
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                saved |= {"step": step, "batches": batches.state_dict()}
                torch.save(saved, out / "checkpoint.part")
                (out / "checkpoint.part").replace(checkpoint)
        batches = train.build_iter(batches.epoch + 1)

    if dist.is_initialized():
        dist.destroy_process_group()
    if leader:
        print(f"step {step}: held-out SI-SNR gain {evaluate(model, valid, out):.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="your folder of {train,valid}/{mix,s1,s2}/")
    parser.add_argument("--out", type=Path, default="exp/separation", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=400, help="in all; default: %(default)s")
    main(**vars(parser.parse_args()))
