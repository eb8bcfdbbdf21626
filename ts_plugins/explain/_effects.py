"""What each covariate does to a forecast: its Shapley value against its usual value."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries

from ..darts.interface import ExtraMember, NetworkMember, Predictor, Query, in_order
from ..engine import Windows
from ._case import Case, lead_of, members_of
from ._sources import Source, sources_of

# Up to this many covariates join in every order. More join in about as many orders as take this
# many forecasts, each with its reverse, which makes the result exact where only pairs interact.
_MOST_EXACT, _FORECASTS = 7, 256


def shapley_values(count: int, forecast: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(count, H): each covariate's mean gain, as they take their true values one after another.

    `forecast` is called once, with (n, count) masks of the true ones, and gives (n, H).
    """
    if count <= _MOST_EXACT:
        turns = np.array(list(permutations(range(count))))
    else:
        turns = np.random.default_rng(0).random((_FORECASTS // (2 * count) + 1, count)).argsort()
        turns = np.vstack([turns, count - 1 - turns])
    joined = turns[:, None] < np.arange(count + 1)[:, None]  # (orders, count + 1, count)
    masks, places = np.unique(joined.reshape(-1, count), axis=0, return_inverse=True)
    forecasts, places = forecast(masks), places.reshape(len(turns), -1)
    before, after = (np.take_along_axis(places, turns + late, 1).T for late in (0, 1))
    pairs = zip(before, after, strict=True)
    return np.stack([(forecasts[b] - forecasts[a]).mean(0) for a, b in pairs])


def _usual(rows: np.ndarray, is_text: bool) -> np.ndarray:
    """The commonest level of a text, or else the median, which for a flag is its commoner state."""
    rows = rows[np.isfinite(rows).all(1)]
    if not is_text:
        return np.quantile(rows, 0.5, 0, method="lower")
    levels, counts = np.unique(rows, axis=0, return_counts=True)
    return levels[counts.argmax()]


class _Variants:
    """One forecast, with some of its covariates at their usual values.

    One that is known ahead keeps its true past. The context would otherwise show holidays with no
    cause, and the model would expect them again.
    """

    def __init__(self, case: Case, query: Query) -> None:
        lead, self.query = lead_of(case.model), query
        self.horizon, predictor = case.model.output_chunk_length, Predictor(lead.model)
        windows = lead.windows(query, self.horizon)
        self.channel = windows.reading.channel(case.column)
        self.sources = sources_of(predictor)
        self.names = list(dict.fromkeys(source.name for source in self.sources))

        def usual(source: Source) -> np.ndarray:
            if source.role == "static":
                means = predictor.network.normaliser.static.mean(torch.float64)
                return means.cpu().numpy()[source.columns]
            history = windows.reading.before(source.role, 0, len(case.series))
            return _usual(history[:, source.columns], source.is_text)

        self.usual = list(map(usual, self.sources))

    def _edit(self, role: str, x: np.ndarray, masks: np.ndarray, first: int = 0) -> np.ndarray:
        """(n, rows, columns): copies of `x` with usual values from its row `first` on."""
        x = x[None].repeat(len(masks), 0)
        for source, usual in zip(self.sources, self.usual, strict=True):
            if source.role == role and source.columns[-1] < x.shape[-1]:
                unset = np.flatnonzero(~masks[:, self.names.index(source.name)])
                x[unset[:, None], first:, source.columns] = usual[:, None]
        return x

    def of_network(self, member: NetworkMember, masks: np.ndarray) -> np.ndarray:
        """(n, H): the point forecasts."""
        predictor, L = Predictor(member.model), member.model.input_chunk_length
        w = member.windows(self.query, self.horizon).select([0]).gather(torch.device("cpu"))

        def batch(masks: np.ndarray) -> Windows:
            edited = {
                f"{role}_covariates": torch.from_numpy(self._edit(role, x[0].numpy(), masks, first))
                for role, first in {"past": 0, "future": L, "static": 0}.items()
                if (x := getattr(w, f"{role}_covariates")) is not None
            }
            copies = w.map(lambda x: x.expand(len(masks), *x.shape[1:]))._replace(**edited)  # type: ignore[arg-type]
            return copies.map(lambda x: x.to(predictor.device))

        parts = np.split(masks, range(predictor.capacity, len(masks), predictor.capacity))
        with predictor.running():
            points = [predictor.forecaster.describe(batch(x))[:, :, self.channel, 0] for x in parts]
            return torch.cat(points).cpu().double().numpy()

    def of_extra(self, member: ExtraMember, masks: np.ndarray) -> np.ndarray:
        """The same for a user's model, whose static covariates stay as they are."""
        query = self.query.only([0] * len(masks))

        def variants(role: str, series: TimeSeries) -> list[TimeSeries]:
            series = in_order(series, member.columns[role])
            first = (series.time_index <= query.series[0].end_time()).sum() * (role == "future")
            return list(map(series.with_values, self._edit(role, series.values(), masks, first)))

        edited = {r: variants(r, x[0]) for r in ("past", "future") if (x := getattr(query, r))}
        forecasts = member.forecast(replace(query, **edited), self.horizon, spread=False)  # type: ignore[arg-type]
        return forecasts[:, :, self.channel, 0].numpy()


def effects(case: Case, query: Query, forecast: pd.Series) -> pd.DataFrame:
    """A column for each covariate, after one for the history, which is the rest of the forecast."""
    variants = _Variants(case, query)

    def points(masks: np.ndarray) -> np.ndarray:
        total, weights = 0.0, 0.0
        for member, weight in members_of(case.model):
            own = isinstance(member, NetworkMember)
            each = (variants.of_network if own else variants.of_extra)(member, masks)  # type: ignore[arg-type]
            if np.isfinite(each).all():
                total, weights = total + weight * each, weights + weight
        return np.divide(total, weights)

    values = shapley_values(len(variants.names), points).T if variants.names else None
    table = pd.DataFrame(values, forecast.index, variants.names, dtype=float)
    rest = "history" + "_" * sum(name.rstrip("_") == "history" for name in variants.names)
    table.insert(0, rest, forecast - table.sum(axis=1))
    return table
