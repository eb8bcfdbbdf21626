"""A Ctrl-C, a kill or another thread leaves no model or file wrong."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from darts import models
from darts.utils.likelihood_models.torch import QuantileRegression
from sktime.split import ExpandingWindowSplitter

from tests.helpers import H, close, forecaster, frame, model, series
from ts_plugins.darts import NetworkModel
from ts_plugins.darts.training.steps import Steps
from ts_plugins.explain import explain

INTERRUPTED = (KeyboardInterrupt, SystemExit)


@pytest.fixture
def interrupt(monkeypatch):
    """Presses Ctrl-C once, after this many more training steps."""

    def after(steps):
        left, real = [steps], Steps.update_average

        def update(self):
            real(self)
            left[0] -= 1
            if left[0] == 0:
                raise KeyboardInterrupt

        monkeypatch.setattr(Steps, "update_average", update)

    return after


def test_an_interrupted_darts_fit_changes_nothing(name, interrupt):
    first, second = model(name), model(name)
    for _ in range(2):
        interrupt(2)
        with pytest.raises(INTERRUPTED):
            first.fit(series(seed=3) + 100)
        assert first.fit(series()).predict(H) == second.fit(series()).predict(H)


def test_an_interrupted_sktime_call_changes_nothing(name, interrupt):
    y, cv = frame(100), ExpandingWindowSplitter([1], 5, 5)
    fitted = forecaster(name).fit(y[:80], fh=[1])
    before = fitted.predict()
    for steps, call in (
        (2, lambda: fitted.update(y[80:])),
        (2, lambda: fitted.update_predict_single(y[80:])),
        (5, lambda: fitted.update_predict(y[80:], cv, reset_forecaster=False)),
    ):
        interrupt(steps)
        with pytest.raises(INTERRUPTED):
            call()
        assert fitted.cutoff[0] == y.index[79]
        assert fitted.predict().equals(before)
    interrupt(2)
    with pytest.raises(INTERRUPTED):
        fitted.fit(y)
    assert not fitted.is_fitted


def test_a_forecast_that_fails_after_an_update_takes_the_update_back(name):
    y, X = frame(100), frame(100, "u")
    fitted = forecaster(name).fit(y[:80], X, fh=[1])
    before = fitted.predict()
    with pytest.raises(ValueError, match="no row"):
        fitted.update_predict_single(y[80:])
    assert fitted.predict().equals(before)


def test_an_unfitted_model_cannot_replace_a_fitted_one(name):
    fitted = model(name).fit(series())
    fitted.save("m.pt")
    with pytest.raises(ValueError, match=r"not fitted.*m\.pt"):
        model(name).save("m.pt")
    assert NetworkModel.load("m.pt").predict(H) == fitted.predict(H)
    model(name).save("other.pt")
    assert NetworkModel.load("other.pt").model is None


@pytest.mark.parametrize("suffix", ["", ".ckpt"])
def test_the_files_of_two_saves_do_not_load_as_one(name, suffix):
    for path, seed in (("old", 0), ("new", 1)):
        model(name).fit(series(seed=seed)).save(path)
    Path(f"new{suffix}").replace(f"old{suffix}")
    darts_own = models.forecasting.torch_forecasting_model.TorchForecastingModel.load
    for load in (NetworkModel.load, model(name).load_weights, darts_own):
        with pytest.raises(ValueError, match="different saves"):
            load("old")


def test_a_clean_file_holds_no_row(name):
    y, past, future = 100 + series(), 200 + series(80, "p", 1), 300 + series(90, "u", 2)
    fitted = model(name).fit(y, past, future)
    fitted.save("m.pt", clean=True)
    data = b"".join(file.read_bytes() for file in Path().iterdir())
    raw = [value.tobytes() for each in (y, past, future) for value in each.values().ravel()]
    assert not [x for x in raw if x in data or x.decode("latin1").encode() in data]
    assert NetworkModel.load("m.pt").predict(H, y, past, future) == fitted.predict(H)


def test_threads_get_their_own_forecasts(name):
    point, y = model(name, dropout=0.3).fit(series()), series()
    sampler = model(name, likelihood=QuantileRegression([0.1, 0.5, 0.9])).fit(series())
    shared = forecaster(name, quantiles=[0.1]).fit(frame())
    calls = [
        lambda: point.predict(3).values(),
        lambda: point.predict(9, y + 1, show_warnings=False).values(),
        lambda: point.historical_forecasts(y, start=70, retrain=False).values(),
        lambda: explain(point).forecast,
        lambda: sampler.predict(2, num_samples=4, random_state=0).all_values(),
        lambda: sampler.predict(1, predict_likelihood_parameters=True).values(),
        lambda: shared.predict([1, 2]),
        lambda: shared.predict([3, 7, 9]),
        lambda: shared.predict_interval([4]),
    ]
    with_dropout = [*calls[:4], lambda: point.predict(2, mc_dropout=True, random_state=0).values()]
    for group in (calls[:4] + calls[6:], calls[4:6], with_dropout):
        expected = [call() for call in group]
        with ThreadPoolExecutor(4) as pool:
            for i, result in enumerate(pool.map(lambda call: call(), group * 12)):
                close(result, expected[i % len(group)], 0)
