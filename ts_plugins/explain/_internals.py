"""What an architecture's layers did with one window, as labelled tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..networks import Inputs, ITransformer
from ..networks._autoformer import AutoCorrelation
from ..networks._decomposing import DecomposingNetwork
from ..networks._informer import ProbSparseAttention
from ..networks._rope import DecayingBlock
from ..networks.layers.attention import Attention
from ..networks.layers.ema import GatedEMA
from ..networks.layers.fourier import Modes
from ..networks.layers.wavelet import Multiwavelet
from ._sources import owners_of

RECORDED = (GatedEMA, Attention, AutoCorrelation, DecayingBlock, Modes, Multiwavelet)
Tables = Iterator[tuple[str, pd.DataFrame]]


def array(x: Tensor) -> np.ndarray:
    return x.detach().cpu().double().numpy()


@dataclass
class Internals:
    """One recorded pass. Each method yields the tables of one kind of layer, if it ran."""

    network: Any
    calls: dict[Any, tuple[tuple, dict]]
    x: Inputs
    channel: int
    shift: float
    scale: float
    gain: float
    context: pd.Index
    horizon: pd.Index
    columns: dict[str, list[str]]

    def tables(self) -> dict[str, pd.DataFrame]:
        """All that this architecture has to show."""
        readers = (
            self._ema,
            self._decomposition,
            self._lags,
            self._periods,
            self._attention,
            self._time_decay,
        )
        return {title: table for reader in readers for title, table in reader()}

    @property
    def _row(self) -> int:
        """The column's place in the batch, where the targets are folded into it."""
        return self.channel if self.network.folds > 1 else 0

    def _ran(self, kind: Any) -> list[Any]:
        return [layer for layer in self.calls if isinstance(layer, kind)]

    def _token_times(self, count: int) -> pd.Index:
        """A patch sits at its newest step, and a distilled token at its centre."""
        if (patches := getattr(self.network, "patches", None)) is not None:
            return self.context[patches.steps[:, -1].tolist()]
        stride = 1
        while len(self.context[::stride]) > count:
            stride *= 2
        return self.context[::stride]

    def _ema(self) -> Tables:
        for ema in self._ran(GatedEMA):
            tokens = self.calls[ema][0][0]
            if ema.gate is not None:
                gate = array(ema.gates(tokens, ema.averages(tokens))[self._row])
                change = np.abs(np.diff(gate, axis=0, prepend=gate[:1])).mean(1)
                table = {"gate": gate.mean(1), "change score": change / max(change.max(), 1e-12)}
                yield "gate", pd.DataFrame(table, self._token_times(len(gate)))
            decays = array(ema.decay_logits.sigmoid().T)
            directions = ["forward", "backward"][: decays.shape[1]]
            yield "decays", pd.DataFrame(decays, columns=directions).rename_axis("feature")

    def _decomposition(self) -> Tables:
        if not isinstance(self.network, DecomposingNetwork):
            return
        x = self.x.folded() if self.network.folds > 1 else self.x
        at = (self._row, slice(None), self.channel - self._row)
        past_season, past_trend = self.network.decomposition(x.past_target)
        season, trend = self.network.components(x)
        season = season[..., self.network.shapes.locations // 2]
        trend = trend.expand_as(season)

        def table(trend: Tensor, season: Tensor, size: float, times: pd.Index) -> pd.DataFrame:
            return size * pd.DataFrame(
                {"trend": array(trend[at]), "season": array(season[at])}, times
            )

        past = table(past_trend, past_season, self.scale, self.context)
        yield "trend and season", past.assign(trend=past["trend"] + self.shift)
        ahead = table(trend, season, self.gain * self.scale, self.horizon)
        yield "the architecture's trend and season", ahead

    def _lags(self) -> Tables:
        names = {layer: name.removesuffix(".mix") for name, layer in self.network.named_modules()}
        weights = {
            names[layer]: pd.Series(array(layer.lag_weights(*self.calls[layer][0][:2])[self._row]))
            for layer in self._ran(AutoCorrelation)
        }
        if weights:
            table = pd.DataFrame(weights).fillna(0).rename_axis("lag")
            yield "lags", table[table.any(axis=1)]

    def _periods(self) -> Tables:
        L, kept = len(self.context), self._ran(Modes)
        if not kept:
            return
        wavelets = self._ran(Multiwavelet)
        modes = next((m for m in kept if wavelets or m.length == L), kept[0])
        frequencies = array(modes.bins[modes.bins > 0]) / (
            2 ** wavelets[0].depth if wavelets else L
        )
        values = self.scale * array(self.x.past_target[0, :, self.channel])
        waves = np.exp(-2j * np.pi * np.outer(frequencies, np.arange(L)))
        amplitude = 2 * np.abs(waves @ (values - values.mean())) / L
        yield (
            "periods",
            pd.DataFrame({"amplitude": amplitude}, pd.Index(1 / frequencies, name="period")),
        )

    def _attention(self) -> Tables:
        for layer in self._ran(ProbSparseAttention)[:1]:
            active = layer.active(*layer.prepare(*self.calls[layer][0][:2]))[self._row]
            share = np.bincount(active.flatten().cpu(), minlength=len(self.context)) / layer.heads
            yield "active queries", pd.DataFrame({"share of heads": share}, self.context)
        for layer in self._ran(Attention)[-1:]:  # The last layer, which is nearest to the forecast.
            (q, k, _), options = self.calls[layer]
            weights = array(layer.weights(q, k, **options)[self._row].mean(0))
            if isinstance(self.network, ITransformer):
                yield "attention between columns", self._between_columns(weights)
            else:
                keys = self._token_times(weights.shape[1])
                queries = self.horizon if hasattr(self.network, "decoder") else keys
                yield "attention", pd.DataFrame(weights, queries, keys)

    def _between_columns(self, weights: np.ndarray) -> pd.DataFrame:
        """All of a covariate's tokens, of its columns and of their gap flags, count as one."""
        targets = keys = self.columns["target"]
        for role in ("past", "future"):
            keys = keys + 2 * [name for name, _ in owners_of(role, self.columns.get(role, []), [])]
        return (
            pd.DataFrame(weights[: len(targets)].T, keys, targets)
            .groupby(level=0, sort=False)
            .sum()
            .T
        )

    def _time_decay(self) -> Tables:
        factors = {}
        for depth, block in enumerate(self._ran(DecayingBlock)):
            if block.scale is not None:
                factors[f"layer {depth}"] = array(block.scale[:, 0])
            if block.slopes is not None:
                bias = block.decay(self.calls[block][1]["age"])[0, :, 0]
                factors |= {
                    f"layer {depth}, head {h}": array(torch.exp(x)) for h, x in enumerate(bias)
                }
        if factors:
            table = pd.DataFrame(factors)
            yield "time decay", table.set_axis(self._token_times(len(table)))
