"""sktime's own checks, with nothing excluded."""

from sktime.utils.estimator_checks import check_estimator

import ts_plugins.sktime


def test_check_estimator(name):
    cls = getattr(ts_plugins.sktime, f"{name}Forecaster")
    results = check_estimator(cls, verbose=False)
    assert len(results) > 500
    assert {check: result for check, result in results.items() if result != "PASSED"} == {}
    for capability in ("exogenous", "multivariate", "missing_values", "pred_int", "pretrain"):
        assert cls.get_class_tag(f"capability:{capability}")
