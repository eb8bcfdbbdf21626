"""Inputs that a model does not take as they are."""

import numpy as np
import pandas as pd
import torch

from ..darts.interface import Predictor, Reading
from ..networks.layers.normalisation import Relative
from ._backtest import Backtest
from ._case import Case, lead_of, query_of
from ._sources import Source, sources_of

# A covariate's value is far out if it lies this share of the training range beyond that range.
_FAR = 0.5
# The range is kept in float32, and so is known to this share of its values.
_ROUNDING = 1e-5


def discounted_outliers(case: Case) -> pd.Series:
    """The values that a fit on the whole series would read as gaps."""
    query = query_of([case], [np.array([1, len(case.series) - 1])])
    dataset = Predictor(lead_of(case.model).model).scored(query)
    values = case.values
    read = dataset.store.rows[: len(values), dataset.reading.channel(case.column)]
    wild = read.isnan().numpy() & ~np.isnan(values)
    return pd.Series(values, case.times(np.arange(len(values))), name=case.name)[wild]


def _over_usual(reading: Reading, source: Source, origins: list, scored: list) -> np.ndarray:
    """A relative covariate's scored values, over their usual ones before them."""
    earlier = (reading.before(source.role, i, at[0]) for i, at in enumerate(origins))
    usual = (Relative.usual(torch.tensor(x)[None])[0].exp().numpy() for x in earlier)
    return np.vstack([x / u for x, u in zip(scored, usual, strict=True)])[:, source.columns[0]]


def covariate_ranges(backtests: list[Backtest]) -> pd.DataFrame:
    """Each numeric covariate's range in training and in the scored rows, and the share far out."""
    cases, origins = [b.case for b in backtests], [b.origins for b in backtests]
    lead = lead_of(cases[0].model)
    predictor = Predictor(lead.model)
    reading = lead.windows(query_of(cases, origins), lead.model.output_chunk_length).reading
    rows = {}
    for source in sources_of(predictor):
        if source.is_text or len(source.columns) > 1:
            continue
        if source.role == "static":
            assert reading.statics is not None
            values = reading.statics[..., source.columns[0]].ravel()
        else:
            scored = [reading.since(source.role, i, at[0] - 1) for i, at in enumerate(origins)]
            values = np.vstack(scored)[:, source.columns[0]]
        units, name = getattr(predictor.network.normaliser, source.role), source.name
        if units.relative.columns is not None and units.relative.columns[source.columns[0]]:
            name, values = f"{name} over its usual", _over_usual(reading, source, origins, scored)
        limits = units.mean(torch.float64) + units.deviation * units.limits
        limits = limits[:, source.columns[0]]
        limits = limits if name == source.name else limits.exp()
        low, high = limits.masked_fill(limits.abs() < _ROUNDING * limits.diff(), 0).tolist()
        values, margin = pd.Series(values).dropna(), _FAR * (high - low) + _ROUNDING * abs(high)
        far = ((values < low - margin) | (values > high + margin)).mean()
        rows[name] = low, high, values.min(), values.max(), far
    columns = ["trained from", "trained to", "from", "to", "far outside"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="covariate"), columns, dtype=float)
