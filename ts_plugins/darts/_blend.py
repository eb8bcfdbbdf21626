"""A fitted ensemble's forecasts, with the interface that `Predictor` gives a single model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import torch
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.utils.serialization import add_safe_globals
from torch import Tensor

from ..arguments import Length, check
from ..distributions.blending import Truth, blend_width_losses, blended, choose_weights, widened
from ..distributions.calibration import FACTORS, HALF_TRUST, best_factors, remembered, step_groups
from ..distributions.evidence import evidence, trust
from ..distributions.paths import Request, reordered_like
from ..engine import explain_out_of_memory, seeded
from ..fitting.windows import validation_size
from ..networks.layers.interpolation import between_quantiles
from ._members import MEMORY_REMEDY, Member, NetworkMember
from ._seams import Several
from .data.datasets import InferenceWindows
from .data.query import Query
from .inference.forecasts import in_callers_order
from .inference.predictor import Predictor, completed

# Samples take their ranks from at least this many paths of the leading network.
_FEWEST_PATHS = 32
# Neighbouring origins make nearly the same errors, and each costs every member a pass. So an update
# scores one in this many, but at least this many.
_NEIGHBOURS, _FEWEST_WINDOWS = 4, 16
# Another member counts at most this much beside a pretrained one, and half of that with this much
# evidence.
_MOST_LEARNED, _HALF_LEARNED = 0.5, 20


@dataclass(frozen=True, eq=False)
class Blend:
    """The members that have a weight, networks first, and what is known of their blend's errors."""

    members: list[Member]
    weights: list[float]
    losses: np.ndarray  # those of `blend_width_losses`, over all the unseen windows so far
    evidence: float = 0

    @classmethod
    def unweighed(cls, members: list[Member], horizon: int, windows: int) -> Self:
        """The blend of members whose errors are unknown, on data with this many unseen windows.

        The fewer those are, the less any has learned, and the more it leans on a pretrained one.
        """
        pretrained = np.array(
            [isinstance(m, NetworkMember) and m.model.is_pretrained for m in members]
        )
        learned = _MOST_LEARNED * trust(evidence(windows, horizon), _HALF_LEARNED)
        weights = np.where(pretrained, 1, learned)
        losses = np.zeros((len(FACTORS), len(step_groups(horizon))))
        return cls(members, (weights / weights.sum()).tolist(), losses)

    @property
    def lead(self) -> NetworkMember:
        """The first network. It checks the inputs, and gives the floor and the errors' course."""
        assert isinstance(self.members[0], NetworkMember)
        return self.members[0]

    @property
    def levels(self) -> Tensor:
        """The levels of the members' quantiles."""
        return torch.tensor(self.lead.model.likelihood.quantiles)

    def weighed(self, unseen: Sequence[Tensor], truth: Truth) -> Self:
        """The blend that these forecasts of its members support."""
        networks = sum(isinstance(member, NetworkMember) for member in self.members)
        weights = choose_weights(unseen, truth, self.levels, networks, np.array(self.weights))
        kept = np.flatnonzero(weights).tolist()
        blend = replace(
            self, members=[self.members[i] for i in kept], weights=weights[kept].tolist()
        )
        return blend.calibrated([unseen[i] for i in kept], truth, truth.evidence)

    def without(self, gone: Sequence[Member]) -> Self:
        """The blend in which the others share the weight of these."""
        kept = {
            m: weight for m, weight in zip(self.members, self.weights, strict=True) if m not in gone
        }
        total = sum(kept.values())
        return replace(self, members=list(kept), weights=[x / total for x in kept.values()])

    def calibrated(self, unseen: Sequence[Tensor], truth: Truth, amount: float) -> Self:
        """The blend after more unseen windows, which are this `amount` of evidence."""
        new = blend_width_losses(blended(unseen, self.weights), truth, self.levels)
        losses, total = remembered(torch.tensor(self.losses), self.evidence, new, amount)
        return replace(self, losses=losses.numpy(), evidence=total)

    def widening(self, n: int) -> Tensor:
        """(n, 1, 1): the factors on the widths. Beyond the chunk, the last step's holds."""
        H = self.lead.model.output_chunk_length
        factors = best_factors(torch.tensor(self.losses), H) ** trust(self.evidence, HALF_TRUST)
        return factors[torch.arange(n).clamp(max=H - 1)]

    def cleaned(self) -> Self:
        """The blend without its members' training series and trainers' settings."""
        return replace(self, members=[member.cleaned() for member in self.members])


class BlendPredictor:
    """A fitted ensemble, as its Darts model, the sktime forecaster and `explain` use it."""

    has_width = True

    def __init__(self, model: GlobalForecastingModel) -> None:
        self.model = model
        self.blend: Blend = model.blend_
        self.lead = Predictor(self.blend.lead.model)

    @property
    def relative_covariates(self) -> np.ndarray:
        """Those of the leading network."""
        return self.lead.relative_covariates

    def windows(self, query: Query, n: int) -> InferenceWindows:
        """The query's windows as the leading network reads them, for forecasts of `n` steps."""
        query = completed(self.model, query, n)
        windows = self.lead.windows(query, n)
        windows.query = query  # Each member adds the covariates of its own encoders.
        return windows

    def _outline(self, windows: InferenceWindows, n: int, spread: bool) -> tuple[Tensor, Tensor]:
        """(N, n, C, 1 + Q) and its floor."""
        first = self.lead.outline(windows, n, spread)
        floor = self.lead.map(windows, self.lead.forecaster.floor)
        others = (m.forecast(windows.query, n, spread) for m in self.blend.members[1:])
        mean = blended(chain([first], others), self.blend.weights)
        return widened(mean, self.blend.widening(n) if spread else 1, floor), floor

    def _at_scores(self, windows: InferenceWindows, n: int, scores: Tensor) -> np.ndarray:
        outline, floor = self._outline(windows, n, spread=True)
        values = between_quantiles(
            outline[..., 1:], self.lead.objective.normal_scores.cpu(), scores
        )
        return in_callers_order([values.maximum(floor.unsqueeze(-1))], windows)

    def points(self, windows: InferenceWindows, n: int) -> np.ndarray:
        """(N, n, C): the point forecasts."""
        return in_callers_order([self._outline(windows, n, False)[0]], windows)[..., 0]

    def quantiles(self, windows: InferenceWindows, n: int, alpha: Sequence[float]) -> np.ndarray:
        """(N, n, C, alpha): quantiles of any level, at any step."""
        scores = torch.special.ndtri(torch.tensor(alpha, dtype=torch.float64))
        return self._at_scores(windows, n, scores)

    def samples(self, windows: InferenceWindows, n: int, count: int) -> np.ndarray:
        """(N, n, C, count): paths with the blend's quantiles, correlated like the lead's."""
        H, total = self.model.output_chunk_length, max(count, _FEWEST_PATHS)
        windows.share_shocks(self.lead.network.seasons)
        paths = self.lead.map(windows, Request(self.lead.forecaster, n, H, total).samples, total)
        return self._at_scores(windows, n, reordered_like(paths, count))

    def learn_from(
        self, series: Several, past: Several | None, future: Several | None, new: Sequence[int]
    ) -> None:
        """Recalibrate the intervals on the errors in the last `new` rows of each series."""
        H, blend = self.model.output_chunk_length, self.blend
        query = Query.of_new_rows(series, past, future, new, H)
        count = np.clip(
            len(query) // _NEIGHBOURS, _FEWEST_WINDOWS, validation_size(series[0].width)
        )
        query = query.at_most(int(count))
        unseen = [member.backtest(query) for member in blend.members]
        truth, _ = blend.lead.truth(query)
        self.model.blend_ = blend.calibrated(unseen, truth, float(np.mean(new)) / H)


def forecast(
    model: GlobalForecastingModel,
    query: Query,
    n: int,
    num_samples: int,
    parameters: bool,
    show_warnings: bool,
    random_state: int | None,
) -> tuple[np.ndarray, InferenceWindows]:
    """(N, n, columns, samples): what Darts' `predict` asks of an ensemble, and its windows."""
    check("num_samples", num_samples, Length)
    predictor = BlendPredictor(model)
    windows = predictor.windows(query, n)
    data = query.series, windows.query.past, windows.query.future
    GlobalForecastingModel.predict(model, n, *data, num_samples, None, parameters, show_warnings)
    with explain_out_of_memory(MEMORY_REMEDY):
        if model.likelihood is None:
            return predictor.points(windows, n)[..., None], windows
        if parameters:
            values = predictor.quantiles(windows, n, model.likelihood.quantiles)
            return values.reshape(len(values), n, -1, 1), windows
        with seeded(
            model.next_seed() if random_state is None else random_state, predictor.lead.device
        ):
            return predictor.samples(windows, n, num_samples), windows


add_safe_globals([Blend])
