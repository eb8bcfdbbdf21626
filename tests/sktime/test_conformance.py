"""sktime's own checks, with nothing excluded."""

import pytest
from sktime.utils.estimator_checks import check_estimator

import ts_plugins.sktime


def test_the_checks_of_arguments_and_fitting(name):
    checks = ["test_constructor", "test_set_params", "test_clone", "test_fit_returns_self"]
    cls = getattr(ts_plugins.sktime, f"{name}Forecaster")
    results = check_estimator(cls, tests_to_run=checks, verbose=False)
    assert set(results.values()) == {"PASSED"}


@pytest.mark.slow
def test_check_estimator(name):
    cls = getattr(ts_plugins.sktime, f"{name}Forecaster")
    results = check_estimator(cls, verbose=False)
    assert len(results) > 500
    assert {check: result for check, result in results.items() if result != "PASSED"} == {}
    for capability in ("exogenous", "multivariate", "missing_values", "pred_int", "pretrain"):
        assert cls.get_class_tag(f"capability:{capability}")
