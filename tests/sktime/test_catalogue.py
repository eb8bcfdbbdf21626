"""A panel whose members come and go."""

import copy

import numpy as np
import pandas as pd
import pytest

from tests.helpers import H, close, forecaster, frame
from ts_plugins.explain import diagnose
from ts_plugins.sktime import AutoEnsembleForecaster

DAYS = pd.date_range("2020-01-01", periods=400, name="day")
SIZES = {"a": 10, "b": 12, "c": 14, "d": 100, "e": 120, "f": 140}
FH = list(range(1, H + 1))


def item(size, seed):
    """Sales, which a cut of the price by a fifth raises by half."""
    rng = np.random.default_rng(seed)
    cut = rng.random(len(DAYS)) < 0.2
    sales = size * (1 + 0.1 * frame(len(DAYS), "a")["a"].to_numpy()) * (1 + 0.5 * cut)
    columns = {
        "sales": sales * rng.normal(1, 0.02, len(DAYS)),
        "price": 100 / size * (1 - 0.2 * cut),
        "kind": "small" if size < 50 else "large",
    }
    return pd.DataFrame(columns, DAYS)


TABLE = pd.concat({k: item(x, i) for i, (k, x) in enumerate(SIZES.items())}, names=["item"])
NEW = pd.concat({"new": item(110, 9)}, names=["item"])


def days(table, first, stop):
    """`y` and `X` on some days."""
    rows = table[table.index.isin(DAYS[first:stop], "day")]
    return rows[["sales"]], rows.drop(columns="sales")


def new_forecaster(**arguments):
    shared = {"quantiles": (0.1, 0.9), "static_columns": "kind", "n_epochs": 3}
    return forecaster("SeasonalAttention", **shared | arguments)


@pytest.fixture(scope="module")
def trained():
    return new_forecaster().fit(*days(TABLE, 0, 200), fh=FH)


@pytest.fixture
def fitted(trained):
    return copy.deepcopy(trained)


AHEAD = days(TABLE, 200, 200 + H)[1]


def test_a_forecast_covers_the_members_in_x(fitted):
    some = fitted.predict_interval(X=AHEAD.loc[["e", "b"]])
    assert list(some.index.unique("item")) == ["b", "e"]
    close(some, fitted.predict_interval(X=AHEAD).loc[["b", "e"]], 1e-3)
    with pytest.raises(ValueError, match=r"no row for .* of series 'a'"):
        fitted.predict(X=AHEAD[1:])


def test_a_retired_member_is_gone_whatever_rows_come(fitted):
    before = fitted.predict(X=AHEAD)
    close(fitted.retire("b").retire(["b", "c"]).predict(X=AHEAD), before.drop(["b", "c"]), 1e-3)
    y, X = days(TABLE, 200, 204)
    fitted.update(y.loc[["b"]], X, update_params=False).update(y, X, update_params=False)
    assert list(fitted.predict(X=days(TABLE, 204, 208)[1]).index.unique("item")) == [*"adef"]
    with pytest.raises(ValueError, match="retired members only"):
        fitted.predict(X=AHEAD.loc[["b"]])


@pytest.mark.parametrize(("members", "words"), [("z", "no series 'z'"), (SIZES, "must stay")])
def test_a_wrong_retirement_changes_nothing(fitted, members, words):
    with pytest.raises(ValueError, match=words):
        fitted.retire(members)
    assert len(fitted.predict(X=AHEAD)) == len(AHEAD)


def test_a_launch_follows_the_members_of_its_kind_and_its_own_plan(fitted):
    plan = days(NEW, 200, 200 + H)[1].assign(price=[5, 5, 4, 5])
    plain = fitted.predict(X=plan.assign(price=5))["sales"]
    close(plain / (120 * (1 + 0.1 * frame(204, "a")["a"][200:].to_numpy())), 1, 0.1)
    close(fitted.predict(X=plan)["sales"] / plain, [1, 1, 1.5, 1], 0.1)
    bounds = fitted.predict_interval(X=plan.assign(price=5), coverage=0.8)
    close(bounds.mean() / plain.mean(), [100 / 120, 140 / 120], 0.07)
    unknown = fitted.predict_interval(X=plan.assign(price=5, kind=None), coverage=0.8).mean()
    assert unknown.iloc[0] < 14 and unknown.iloc[1] > 110


def test_a_launch_may_be_in_y_as_gaps_and_leaves_the_others_as_they_are(fitted):
    X = pd.concat([days(NEW, 200, 200 + H)[1], AHEAD])
    only_in_x = fitted.predict(X=X)
    close(only_in_x.drop("new"), fitted.predict(X=AHEAD), 1e-3)
    fitted.update(*days(NEW.assign(sales=np.nan), 190, 195), update_params=False)
    pd.testing.assert_frame_equal(fitted.predict(X=X), only_in_x)
    with pytest.raises(ValueError, match="'new' has no observation"):
        fitted.predict([0], X)


@pytest.mark.parametrize("kind", ["single", "ensemble"])
def test_a_member_with_only_gaps_is_a_launch_from_the_fit_on(kind):
    y = days(pd.concat([NEW.assign(sales=np.nan), TABLE]), 0, 100)[0]
    ensemble = AutoEnsembleForecaster(n_members=1, n_epochs=0, verbose=False)
    model = ensemble if kind == "ensemble" else new_forecaster(static_columns=None)
    forecast = model.fit(y, fh=FH).predict()["sales"]
    assert forecast.index[0] == ("new", DAYS[100])
    close(forecast["new"] / forecast.drop("new").groupby("day").mean(), 1, 0.1)


def test_the_record_holds_what_was_forecast_before_each_update(fitted):
    misses = []
    for at in range(200, 240, H):
        y, X = days(TABLE, at, at + H)
        misses.append((fitted.predict(X=X) - y)["sales"].abs())
        fitted.update(y, X, update_params=at == 208)
    report = diagnose(fitted)
    close(report.members["MAE"].sort_index(), pd.concat(misses).groupby("item").mean(), 1e-3)
    assert (report.members["origins"] == 10).all()


def test_a_member_without_its_statics_leaves_the_record_of_the_others():
    fitted = new_forecaster(quantiles=None).fit(*days(TABLE, 0, 200), fh=FH)
    for at in range(200, 200 + 4 * H, H):
        y, X = days(pd.concat([TABLE, NEW]), at, at + H)
        fitted.update(y, X.drop("new"), update_params=False)
    assert (diagnose(fitted.retire(["new"])).members["origins"] == 4).all()


def test_the_record_is_bounded_and_needs_an_update():
    y = frame(200, "a")
    fitted = forecaster("PatchTST").fit(y[:100])
    with pytest.raises(ValueError, match="through `update`"):
        diagnose(fitted)
    for at in range(100, 170):
        fitted.update(y[at : at + 1], update_params=False)
    assert diagnose(fitted).members["origins"].item() == 64 - (H - 1)


@pytest.mark.slow
def test_twenty_weeks_of_a_job():
    table, path = pd.concat([TABLE, NEW]), "model"
    new_forecaster(horizon=14).fit(*days(TABLE, 0, 200), fh=range(1, 15)).save(path)
    for week in range(20):
        served, at = type(new_forecaster()).load_from_path(f"{path}.zip"), 200 + 7 * week
        selling = table.drop([*["new"] * (week < 6), *["b"] * (week > 9)], level="item")
        served.update(*days(selling, at, at + 7), update_params=week % 8 == 0)
        if week == 10:
            served.retire("b")
        y, X = days(table if week >= 4 else TABLE, at + 7, at + 21)
        forecast = served.predict(X=X)
        assert list(forecast.index.unique("item")) == [
            *("abcdef" if week < 10 else "acdef"),
            *["new"] * (week >= 4),
        ]
        assert (forecast / y - 1).abs().groupby("item").mean().max().item() < 0.25
        if week > 1:
            report = diagnose(served)
        served.save(path)
    assert len(report.members) == 6 and (report.members["over naive"] < 1).all()
    assert 0.6 < report.coverage <= 1
