"""The architectures learn by themselves."""

import numpy as np
import pytest

from tests.helpers import H, close, config_fields, frame

ALONE = {"lr": 0.01, "dropout": 0.0, "d_model": 16, "loss": "mse"}

pytestmark = pytest.mark.the_seven


def test_a_season(fit):
    y = frame(308, "a", noise=0.02)
    close(fit(y[:304], n_epochs=15, **ALONE).predict()[0], y[304:], 0.25)


@pytest.mark.slow
def test_a_one_step_promotion(fit):
    y = frame(340, "a", noise=0.05) / 5
    promotion = (frame(340, "u", seed=1, noise=100) > 110).astype(float)
    promotion.iloc[336:] = [[0], [0], [1], [0]]
    y += 3 * promotion.to_numpy()
    close(fit(y[:336], future=promotion, n_epochs=15, **ALONE).predict()[0], y[336:], 0.9)


def test_the_architecture_itself_reads_each_kind_of_covariate(fit):
    data = {
        "y": [frame(), frame(seed=1)],
        "past": [frame(columns="p", seed=2)] * 2,
        "future": [frame(90, "u", seed=3)] * 2,
        "static": [{"s": 1.0}, {"s": 2.0}],
    }
    fitted = fit(**data, **ALONE)
    fitted.module.network.covariate_head = None
    changes = {role: [-x for x in data[role]] for role in ("past", "future")}
    for role, change in {**changes, "static": data["static"][::-1]}.items():
        assert np.abs(fitted.predict(**{role: change}) - fitted.predict()).max() > 1e-3, role


def test_columns_affect_each_other_exactly_when_set_to(fit, name):
    y = frame()
    other = y.assign(b=frame(seed=5, noise=1)["b"])
    cases = [({}, name == "ITransformer")]
    if "channel_independent" in config_fields(name):
        cases = [({"channel_independent": value}, not value) for value in (True, False)]
    for arguments, mixes in cases:
        fitted = fit(y, **ALONE, **arguments)
        assert (np.abs(fitted.predict(y=other) - fitted.predict())[..., 0].max() > 1e-6) == mixes


def test_training_starts_from_the_linear_forecast(fit):
    y = frame(200 + H, noise=0)
    close(fit(y[:200], n_epochs=0, linear_skip=True).predict()[0], y[200:], 0.15)
    assert np.abs(fit(y[:200], n_epochs=0).predict()[0] - y[200:]).max(axis=None) > 0.3
