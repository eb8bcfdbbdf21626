"""Forecasts of members that have no observation, from the members that are like them.

Each of some peers is forecast as if it had the new member's known covariates. The new member's
forecast is the mixture of theirs, so its interval spans them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries

from ..darts.interface import Model, Query, predictor_of
from ._history import History
from ._rows import keys_of, member_numbers, members_of, times_of, with_times
from ._to_darts import DartsData, to_darts
from ._values import check_known, steps_ahead

# A mixture has this many parts, and this many quantiles stand for each.
_PARTS, _QUANTILES = 32, 100
# A peer that differs in every respect has this logarithm of the weight of one that does not.
_UNLIKE = -6


def split_off_launches(history: History, X: pd.DataFrame | None) -> tuple[History, History | None]:
    """The history with the cutoffs of the observed members that a forecast covers, and that of the
    others, if there are any. Those start where the latest observed member ends."""
    if history.y.index.nlevels == 1:
        return history, None
    observed, covered = history.observed(), history.covered_by(X)
    known = member_numbers(covered, observed.cutoffs) >= 0
    if known.all() or observed.cutoffs.empty:
        return replace(history, cutoffs=covered), None
    latest = times_of(observed.cutoffs)[[observed.origins().argmax()]]
    new = with_times(covered[~known], latest.repeat((~known).sum()))
    blank = pd.DataFrame(np.nan, new, history.y.columns)
    return replace(history, cutoffs=covered[known]), replace(history, y=blank, cutoffs=new)


def _traits(history: History, members: pd.Index) -> pd.DataFrame:
    """A row for each member: its statics, and the levels of the index above its own."""
    groups = keys_of(members).to_frame(index=False).iloc[:, :-1].astype(object)
    if history.X is None or not history.roles["static"]:
        return groups
    statics = history.X[history.roles["static"]]
    statics = statics.groupby(member_numbers(statics.index, members)).first().reindex(groups.index)
    numbers = statics.drop(columns=history.text, errors="ignore").astype(float).rank(pct=True)
    levels = statics.drop(columns=numbers.columns).astype(object)
    return pd.concat([groups, levels, numbers], axis=1)


def _parts(peers: History, new: History) -> np.ndarray:
    """(new members, _PARTS): the numbers of peers, each about as often as its weight says."""
    count, traits = len(peers.cutoffs), _traits(peers, peers.cutoffs.append(new.cutoffs))
    distance, stated = np.zeros((len(new.cutoffs), count)), np.zeros((len(new.cutoffs), 1))
    for _, trait in traits.items():
        has = trait.notna().to_numpy()[count:, None]
        x = pd.factorize(trait)[0] if trait.dtype == object else trait.to_numpy()
        distance += has * np.fmin(np.abs(x[count:, None] - x[:count]), 1)
        stated += has
    ended = new.origins() != peers.origins().T
    weights = np.exp(_UNLIKE * (distance / stated.clip(1) + ended))

    # Even steps through the peers in order of size take in the small and the large.
    sizes = peers.y.abs().mean(axis=1).groupby(member_numbers(peers.y.index, peers.cutoffs)).mean()
    order = np.argsort(sizes.loc[0:].to_numpy(), kind="stable")
    steps = (np.arange(_PARTS) + 0.5) / _PARTS
    return order[[np.searchsorted(x / x[-1], steps) for x in weights[:, order].cumsum(1)]]


def _with_plan(own: TimeSeries, plan: TimeSeries, n: int, relative: np.ndarray) -> TimeSeries:
    """A peer's covariates, with the last `n` rows of a `plan`. A `relative` one, such as a price,
    is scaled from the plan's usual value to the peer's."""
    values, planned = own.values(), plan.values()[-n:]
    usual, planned_usual = (
        pd.DataFrame(x).mask(x <= 0).median() for x in (values[-4 * n :], planned)
    )
    factors = (usual / planned_usual).fillna(1).to_numpy()
    values[-n:] = planned * np.where(relative[: len(factors)], factors, 1)
    return own.with_values(values)


def launch_values(
    model: Model, everyone: History, new: History, steps: np.ndarray, alpha: Any
) -> tuple[DartsData, np.ndarray]:
    """What `forecast_values` gives, for `new` members of a history."""
    if steps.min() < 1:
        raise ValueError(
            f"Series {members_of(new.cutoffs)[0]!r} has no observation, so it can be forecast only "
            f"after {times_of(new.cutoffs)[0]}, where the others end."
        )
    n, origin, predictor = steps_ahead(model, new, steps), new.origins()[:1], predictor_of(model)
    data, peers = to_darts(new, new.origins(), n), everyone.observed()
    check_known(new, data, steps)
    phases = new.grid.count(pd.Index(np.vstack([origin, peers.origins()])[:, 0]))[1]
    peers = replace(peers, cutoffs=peers.cutoffs[phases[1:] == phases[0]])

    chosen, parts = np.unique(_parts(peers, new), return_inverse=True)
    theirs = to_darts(
        replace(peers, cutoffs=peers.cutoffs[chosen]), origin.repeat(len(chosen), 0), n
    )
    everyones = Query.of_ends(theirs.series, theirs.past, theirs.future)
    mixtures = []
    for i, numbers in enumerate(parts):
        distinct, part = np.unique(numbers, return_inverse=True)
        query = everyones.only(distinct.tolist())
        if query.future and data.future:
            plan = data.future[i], n, predictor.relative_covariates
            query = replace(query, future=[_with_plan(each, *plan) for each in query.future])
        windows, at = predictor.windows(query, n), np.ix_(part, steps[i] - 1)
        if alpha is None:
            centre = np.mean if model.loss == "mean" else np.median
            mixtures.append(centre(predictor.points(windows, n)[at], 0))
        else:
            levels = ((np.arange(_QUANTILES) + 0.5) / _QUANTILES).tolist()
            draws = predictor.quantiles(windows, n, levels)[at]
            mixtures.append(np.moveaxis(np.quantile(draws, alpha, (0, -1)), 0, -1))
    return data, np.stack(mixtures)[:, None]
