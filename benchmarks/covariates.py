"""Bike rentals with weather and calendar known in advance: MAE relative to a week before."""

from pathlib import Path

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.models import LightGBMModel

from .common import (
    Page,
    add_settings,
    backtest,
    build,
    command_line,
    linear_start,
    truth,
)

L, H = 168, 24


def bike_rentals(path: Path) -> tuple[TimeSeries, TimeSeries]:
    """Hourly rentals with their missing hours, and what is known in advance."""
    frame = pd.read_csv(path)
    hours = pd.to_timedelta(24 * (frame["day"] - 1) + frame["hr"], unit="h")
    frame = frame.set_index(pd.DatetimeIndex(pd.Timestamp("2011-01-01") + hours)).asfreq("h")
    known = frame[["workingday", "weathersit", "temp", "hum", "windspeed"]].ffill()
    known = pd.get_dummies(known, dtype=float)
    for name, period in (("hour", 24), ("dayofweek", 7)):
        angle = 2 * np.pi * getattr(frame.index, name) / period
        known[f"{name}_sin"], known[f"{name}_cos"] = np.sin(angle), np.cos(angle)
    return TimeSeries.from_series(frame["bikers"]), TimeSeries.from_dataframe(known)


def main() -> None:
    parser = command_line(__doc__)
    add_settings(parser)
    parser.add_argument("path", type=Path, help="Bikeshare.csv, from the ISLP package")
    options = parser.parse_args()
    page = Page("covariates", options.results)
    series, known = bike_rentals(options.path)
    if options.validation:
        series = series[: len(series) * 4 // 5]
    start = len(series) * 4 // 5

    # LightGBM takes no gaps in its targets. The missing hours are those with no rentals.
    filled = series.with_values(np.nan_to_num(series.values()))
    trees = LightGBMModel(
        lags=L, lags_future_covariates=[-168, -24, 0], n_estimators=300, random_state=0, verbose=-1
    ).fit(filled[:start], future_covariates=known)
    forecasts = {
        "linear start, no covariates": backtest(
            linear_start(L, H, series[:start]), series, start, H
        ),
        "LightGBM": backtest(trees, filled, start, H, future_covariates=known),
    }
    for name in options.models:
        model = build(name, L, H, loss="mae", **options.set).fit(
            series[:start], future_covariates=known
        )
        forecasts[name] = backtest(model, series, start, H, future_covariates=known)

    actual = truth(series, start, H)
    naive = np.nanmean(np.abs(truth(filled, start, H, lag=L) - actual))
    errors = {
        name: np.nanmean(np.abs(values - actual)) / naive for name, values in forecasts.items()
    }
    page.show(
        "Bike rentals", pd.Series(errors, name="relative MAE").rename_axis("model").to_frame()
    )


if __name__ == "__main__":
    main()
