"""Column names and text as real tables have them. The rules are shared with Darts."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import HOSTS, close, forecaster, frame, series
from ts_plugins.columns import column_order
from ts_plugins.explain import diagnose

MEMBERS = [frame(30, seed=seed) for seed in range(3)]


def quick(**arguments):
    return forecaster("PatchTST", n_epochs=0, **arguments)


def sized(sizes):
    return [{"size": size} for size in sizes]


def retyped(table):
    return table.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()} ")


@pytest.mark.parametrize("host", HOSTS)
def test_names_match_whatever_their_case_and_spaces(host):
    y, future = frame() * [1, 10], frame(90, "uv", seed=1) * [1, 10]
    static = [{"s": 1.0, "t": "x"}, {"s": 2.0, "t": "y"}]
    fitted = host("PatchTST", [y, y + 1], future=[future] * 2, static=static)
    forecast = fitted.predict(
        y=[retyped(y), retyped(y + 1)],
        future=[retyped(future)] * 2,
        static=[{"T": row["t"], "S ": row["s"]} for row in static],
    )
    close(forecast, fitted.predict()[..., ::-1])


def test_names_that_differ_only_in_case_stay_apart():
    assert column_order(["a", "A"], ["A", "a"], "y") == [1, 0]
    with pytest.raises(ValueError, match="columns"):
        column_order(["a", "b"], ["A", "a"], "y")


def test_roles_and_a_partial_x_match_in_another_case():
    X = frame(90, "puv", seed=1)
    fitted = quick(past_columns=["P "]).fit(frame(), X[:80])
    known = X[80:][["u", "v"]]
    close(fitted.predict([1, 2], retyped(known)), fitted.predict([1, 2], known))


def test_a_diagnosis_knows_its_training_rows_in_another_case():
    fitted = HOSTS[0]("PatchTST", frame(200)[:100], n_epochs=0).estimator
    later = series(200)[100:]
    capitals = later.with_columns_renamed(["a", "b"], ["A", "B"])
    assert diagnose(fitted, capitals, column="b").errors.equals(
        diagnose(fitted, later, column="b").errors
    )


@pytest.mark.parametrize("word", ["?", "n/a", "", "1,200"])
@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_word_among_numbers_in_x_is_shown(word, dtype):
    X = frame(90, "u", seed=1).round(2)
    spoiled = X.astype(dtype)
    spoiled.iloc[[17, 81]] = word
    with pytest.raises(ValueError, match="'u'") as at_fit:
        quick().fit(frame(), spoiled)
    with pytest.raises(ValueError, match="2020-03-22") as later:
        quick().fit(frame(), X).predict([1, 2], spoiled[80:])
    assert repr(word) in str(at_fit.value)
    assert repr(word) in str(later.value)


def test_numbers_held_as_text_in_x_are_numbers():
    X = (frame(90, "uv", seed=1) * 50).round(1).astype({"v": int})
    as_text = quick().fit(frame(), X.astype(str)).model_.future_covariate_series
    close(as_text.values(), X[:80])


@pytest.mark.parametrize(
    "levels", [["001", "002"], ["0", "0", "0", "a", "b"], pd.Categorical(["1.5", "2.5", "?"])]
)
def test_levels_that_look_like_numbers_in_x_stay_levels(levels):
    X = pd.DataFrame({"code": pd.Series(levels).take(np.arange(80) % len(levels))})
    fitted = quick().fit(frame(), X.set_axis(frame().index))
    assert fitted.model_.future_covariate_series.components[0] == "code#0"


@pytest.mark.parametrize("sizes", [["?", 1.5, 2.5], ["1200", "800", "?"]])
@pytest.mark.parametrize("host", HOSTS)
def test_a_word_among_static_numbers_is_shown(host, sizes):
    with pytest.raises(ValueError, match=r"'size'.*'\?'"):
        host("PatchTST", MEMBERS, static=sized(sizes))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(
    ("sizes", "text"),
    [(["1.5", "20", "3.25"], []), (["001", "002", "x"], ["size"]), (["94110"] * 3, ["size"])],
)
def test_static_text_is_a_quantity_only_where_that_is_plain(host, sizes, text):
    fitted = host("PatchTST", MEMBERS, static=sized(sizes), n_epochs=0)
    assert fitted.module.schema.text_statics == text


@pytest.mark.parametrize("level", [7, "1.5"])
def test_a_categorical_static_stays_a_level(level):
    X = frame()[[]].assign(shop=pd.Categorical([level] * 80))
    fitted = quick(static_columns="shop").fit(frame(), X)
    assert fitted.model_.model.schema.text_statics == ["shop"]


def test_update_refuses_another_quantity():
    y = frame(90, "a")["a"]
    fitted = quick().fit(y[:80].rename("sales"))
    for price in (y[80:].rename("price"), y[80:].to_frame("price")):
        with pytest.raises(ValueError, match=r"price.*sales"):
            fitted.update(price)
    assert fitted.update(y[80:85].rename(None)).cutoff[0] == y.index[84]
    assert fitted.update(y[85:].rename("Sales")).cutoff[0] == y.index[89]
    assert quick().fit(y[:80].rename(None)).update(y[80:]).cutoff[0] == y.index[89]
