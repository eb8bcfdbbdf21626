"""Pretrain on synthetic series. Run it again to resume from what it left in the folder.

Training runs in cycles. Each starts from the weights of the one before with new optimisers, lets
the learning rate rise and fall, and writes `cycleN.safetensors`.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from ts_plugins.guards import replacing
from ts_plugins.networks.pretrained import core
from ts_plugins.networks.pretrained.head import LEVELS
from ts_plugins.networks.pretrained.lags import at

from .batches import Batch, batch, stream
from .muon import Muon


class Cycle(NamedTuple):
    """One rise and fall of the learning rate."""

    steps: int
    tokens: int  # in a batch, roughly
    rate: float  # Muon's, at its highest

    @classmethod
    def parse(cls, text: str) -> Cycle:
        steps, tokens, rate = text.split(",")
        return cls(int(steps), int(tokens), float(rate))


# Those of the weights that the package ships.
CYCLES = [Cycle(33_000, 640, 0.004)]
WARMUP, DECAY_SHARE, WEIGHT_DECAY = 100, 0.7, 0.02
CHECKPOINT_STEPS, VALIDATION_BATCHES = 500, 60
# The mean's squared error counts this much, and is linear beyond this many of its usual sizes.
MEAN_WEIGHT, WILD_ERROR = 0.02, 8


def losses(network: core.Core, b: Batch) -> tuple[Tensor, Tensor]:
    """The loss to train on, and a quantile loss by which to compare runs.

    A forecast's weight depends only on its past, so that its quantiles stay unbiased.
    """
    (quantiles, mean), summary = network(b.y, b.lags, b.leads, b.effect)
    levels, errors = quantiles.new_tensor(LEVELS), b.truth.unsqueeze(-1) - quantiles
    pinball = 2 * (errors * (levels - (errors < 0).float())).mean((2, 3))
    width = (quantiles[..., -2] - quantiles[..., 1]).detach().mean(-1) / 4
    usable = (summary.change > 1e-4) & (summary.observations > 1)
    share = usable / usable.sum().clamp(min=1)
    size = width + summary.unit + summary.change / 4
    # An error pulls the mean in proportion to its size, up to what the series has shown it can do.
    highest = at(b.y.nan_to_num(-torch.inf).cummax(1).values, b.lags.ends - 1)
    spread = (size + 2 * summary.change).detach().unsqueeze(-1)
    limit = WILD_ERROR * spread + (highest - summary.lowest).detach().clamp(min=0).unsqueeze(-1)
    pull = (mean.detach() - b.truth).clamp(-limit, limit) / spread**2
    loss = (share * (2 * pinball / size.detach() + MEAN_WEIGHT * (pull * mean).mean(-1))).sum()
    return loss, (share * (pinball.detach() / (summary.unit + summary.change / 4)).log1p()).sum()


@torch.no_grad()
def validate(network: core.Core, batches: list[Batch]) -> float:
    """The mean of the comparable loss."""
    return float(torch.stack([losses(network, each)[1] for each in batches]).mean())


def optimizers_of(network: core.Core, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the wide matrices, and AdamW at a fifth of its rate for the rest."""
    head = network.head
    wide = {layer.weight for layer in (network.embedding, head.step, head.state, head.hidden)}
    wide |= set(network.trunk.parameters())
    others = [p for p in network.parameters() if p not in wide]
    return [
        Muon([p for p in network.parameters() if p in wide], rate, WEIGHT_DECAY),
        torch.optim.AdamW(others, rate / 5, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True),
    ]


def train(network: core.Core, cycle: Cycle, seed: list[int], stem: Path, workers: int) -> None:
    """One cycle. Its checkpoint and its log of steps, seconds and losses are named after `stem`."""
    steps, tokens, rate = cycle
    device, optimizers = network.embedding.weight.device, optimizers_of(network, rate)
    checkpoint, done, seconds = stem.with_suffix(".pt"), 0, 0.0
    if checkpoint.exists():
        done, seconds, states = torch.load(checkpoint, device)
        for part, state in zip([network, *optimizers], states, strict=True):
            part.load_state_dict(state)

    unseen = [
        batch(np.random.default_rng([2**31, i]), 512).to(device) for i in range(VALIDATION_BATCHES)
    ]
    start = time.perf_counter() - seconds
    remaining = enumerate(stream(seed, range(done, steps), tokens, workers), done)
    for step, batches in tqdm(remaining, stem.name, steps, initial=done, mininterval=10):
        for each in batches:
            losses(network, each.to(device))[0].backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            factor = min((step + 1) / WARMUP, 1, (1 - step / steps) / DECAY_SHARE)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = factor * optimizer.defaults["lr"]
                optimizer.step()
        network.zero_grad()
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            states = [part.state_dict() for part in (network, *optimizers)]
            seconds = time.perf_counter() - start
            with replacing(checkpoint) as (draft,):
                torch.save((step + 1, seconds, states), draft)
            with stem.with_suffix(".csv").open("a") as log:
                print(f"{step + 1},{seconds:.0f},{validate(network, unseen):.4f}", file=log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoints, the logs and the weights")
    parser.add_argument(
        "--cycles", type=Cycle.parse, nargs="+", default=CYCLES, metavar="STEPS,TOKENS,RATE"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layers", type=int, default=core.LAYERS, help="0 leaves the trunk out")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0, help="processes that make the series")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(options.seed)
    network = core.Core(options.layers).to("cuda" if torch.cuda.is_available() else "cpu")
    for number, cycle in enumerate(options.cycles, start=1):
        weights = options.folder / f"cycle{number}.safetensors"
        if weights.exists():
            network.load_state_dict(load_file(weights))
        else:
            train(network, cycle, [options.seed, number], weights.with_suffix(""), options.workers)
            save_file(network.state_dict(), weights)


if __name__ == "__main__":
    main()
