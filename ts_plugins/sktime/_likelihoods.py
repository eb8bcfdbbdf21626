"""The Darts likelihood behind a forecaster's `quantiles` or `likelihood`."""

from collections.abc import Sequence

from darts.utils.likelihood_models import torch as likelihoods
from darts.utils.likelihood_models.torch import QuantileRegression, TorchLikelihood

# Levels are rounded to this many digits, so that 1 - 0.9 and 0.1 are one level.
_DIGITS = 10
BY_NAME: dict[str, type[TorchLikelihood]] = {
    name.removesuffix("Likelihood").lower(): cls
    for name, cls in vars(likelihoods).items()
    if name.endswith("Likelihood") and name not in ("Likelihood", "TorchLikelihood")
}


def likelihood_of(quantiles: Sequence[float] | None, name: str | None) -> TorchLikelihood | None:
    """Quantile regression on the levels with their mirror images and the median, as Darts requires,
    or else the named distribution."""
    if quantiles is not None and name is not None:
        raise ValueError("`quantiles` and `likelihood` are two kinds of forecast. Choose one.")
    if name is not None:
        if (key := str(name).lower().replace("_", "").removesuffix("likelihood")) not in BY_NAME:
            raise ValueError(f"`likelihood` must be one of {sorted(BY_NAME)}, not {name!r}.")
        return BY_NAME[key]()
    if quantiles is None:
        return None
    levels = sorted({0.5, *(round(float(x), _DIGITS) for q in quantiles for x in (q, 1 - q))})
    if len(levels) == 1:
        raise ValueError("`quantiles` needs a level other than 0.5, such as (0.1, 0.5, 0.9).")
    return QuantileRegression(levels)
