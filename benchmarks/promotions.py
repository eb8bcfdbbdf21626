"""Weekly sales of orange juice, with each item's raw price and promotions known ahead."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries
from lightgbm import LGBMRegressor

from . import trials
from .trials import CHRONOS, DECILES

HORIZON, WINDOWS = 4, 4
# LightGBM compares each value with its item's median over this many weeks, and sees this many.
_USUAL_WEEKS, _LATE_WEEKS = 26, 6
# Each takes the table and the origins, and yields (rows, 9) deciles for each origin.
Method = Callable[[pd.DataFrame, range], Iterator[np.ndarray]]


def weeks(table: Any, first: int, stop: int) -> Any:
    return table[table.index.get_level_values("week").isin(range(first, stop))]


def ours(name: str, arguments: dict, table: pd.DataFrame, origins: range) -> Iterator[np.ndarray]:
    y, X = table[["sales"]], table.drop(columns="sales")
    forecaster = trials.new_forecaster(name, arguments)
    forecaster.fit(weeks(y, 0, origins[0]), weeks(X, 0, origins[0]), fh=range(1, HORIZON + 1))
    for origin in origins:
        ahead = weeks(X, origin, origin + HORIZON)
        yield forecaster.predict_quantiles(X=ahead, alpha=DECILES).to_numpy()
        forecaster.update(weeks(y, origin, origin + HORIZON), ahead, update_params=False)


def chronos(table: pd.DataFrame, origins: range) -> Iterator[np.ndarray]:
    items = [x.droplevel(0).astype("float32") for _, x in table.groupby("item", sort=False)]
    sales = [TimeSeries.from_series(x["sales"]) for x in items]
    known = [TimeSeries.from_dataframe(x.drop(columns="sales")) for x in items]
    model = trials.new_chronos(max(map(len, items)), HORIZON)
    model.fit(sales[0].drop_after(origins[0]), future_covariates=known[0])
    for origin in origins:
        seen = [each.drop_after(origin) for each in sales]
        forecasts = model.predict(HORIZON, seen, None, known, predict_likelihood_parameters=True)
        yield np.concatenate([each.values() for each in forecasts])


def lightgbm(table: pd.DataFrame, origins: range) -> Iterator[np.ndarray]:
    """As a planner sets it up: logarithms of sales and prices, against each item's usual ones."""
    logs = table.assign(sales=np.log(table["sales"]), price=np.log(table["price"]))
    previous = logs.groupby("item").shift()

    def rows(origin: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        past = weeks(logs, origin - _USUAL_WEEKS, origin).groupby("item")
        ahead, before = (weeks(x, origin, origin + HORIZON) for x in (logs, previous))
        summaries = past.median(), past.tail(_LATE_WEEKS).groupby("item").median(), past.std()
        usual, lately, spread = (x.reindex(ahead.index, level="item") for x in summaries)
        known = [x.drop(columns="sales") for x in (ahead - usual, ahead, before - usual)]
        features = np.hstack([*known, lately - usual, usual, spread])
        return features, (ahead - usual)["sales"].to_numpy(), usual["sales"].to_numpy()

    first = table.index.get_level_values("week").min() + 2 * HORIZON
    training = map(rows, range(origins[0] - HORIZON, first, -2))
    X, y, _ = map(np.concatenate, zip(*training, strict=True))
    regressor = partial(
        LGBMRegressor, objective="quantile", n_estimators=200, learning_rate=0.05, verbose=-1
    )
    models = [regressor(alpha=q).fit(X[np.isfinite(y)], y[np.isfinite(y)]) for q in DECILES]
    for X, _, usual in map(rows, origins):
        yield np.exp(usual[:, None] + np.sort(np.column_stack([m.predict(X) for m in models])))


PEERS: dict[str, Method] = {CHRONOS: chronos, "LightGBM": lightgbm}


def scores(name: str, arguments: dict, table: pd.DataFrame) -> dict[str, float]:
    """The loss over each item's mean weekly change, and the 80% interval's coverage."""
    end, sales, errors = table.index.get_level_values("week").max() + 1, table["sales"], []
    origins = range(end - WINDOWS * HORIZON, end, HORIZON)
    method = PEERS.get(name, partial(ours, name, arguments))
    for origin, deciles in zip(origins, method(table, origins), strict=False):
        truth = weeks(sales, origin, origin + HORIZON)
        change = weeks(sales, 0, origin).groupby("item").diff().abs().groupby("item").mean()
        scale = change.reindex(truth.index, level="item").to_numpy()
        errors.append(((truth.to_numpy() - deciles.T) / scale).T[truth.notna()])
    joined = np.concatenate(errors)
    return {"loss": trials.quantile_loss(joined), "coverage": trials.coverage(joined)}


if __name__ == "__main__":
    parser = trials.trial_options(__doc__, *PEERS)
    parser.add_argument("--validation", action="store_true", help="cut the test weeks off")
    options = parser.parse_args()
    juice = pd.read_csv(options.folder / "orange_juice.csv.gz", index_col=["item", "week"])
    if options.validation:
        juice = weeks(juice, 0, juice.index.get_level_values("week").max() + 1 - WINDOWS * HORIZON)
    given = {"arguments": {"random_state": options.seed, **options.set}, "table": juice * 1.0}
    stem = "promotions_validation" if options.validation else "promotions"
    trials.run_trial(stem, options, partial(scores, **given))
