"""Memory that grows with the data alone."""

import pytest
import torch
from darts.utils.likelihood_models.torch import GaussianLikelihood
from pytorch_lightning.utilities.memory import is_oom_error
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import H, frame, model, series
from ts_plugins.engine import _devices


class Sizes(TorchDispatchMode):
    """Lists the size of each tensor that is written."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not op.is_view:
            self.sizes.append(result.numel())
        return result


def test_an_epoch_visits_each_window_once(fit):
    fitted = fit([frame(rows) for rows in (16, 20, 140)], batch_size=8)
    dataset = fitted.module.trainer.datamodule.train_dataset
    assert sorted(dataset.ids) == list(range(15 + 19 + 125))
    assert fitted.module.trainer.global_step == 20


def test_memory_does_not_grow_with_the_context(name):
    def size(context):
        dataset = model(name, context)._build_train_dataset([series(3000)], None, None, None, None)
        return sum(x.nbytes for x in vars(dataset.store).values() if isinstance(x, torch.Tensor))

    assert size(500) <= size(5) < 6 * series(3000).values().nbytes


def batch_sizes(fitted):
    sizes = []
    fitted.model.network.register_forward_pre_hook(
        lambda _, __, inputs: sizes.append(len(inputs["past_target"])), with_kwargs=True
    )
    return sizes


def test_a_backtests_batches_do_not_grow_with_its_length(name, monkeypatch):
    fitted = model(name, d_model=32).fit(series())
    monkeypatch.setitem(_devices._BATCH_NUMBERS, "cpu", 30 * fitted.model.network.activations)
    sizes = batch_sizes(fitted)
    fitted.historical_forecasts(series(500), forecast_horizon=H, retrain=False)
    assert (max(sizes), sum(sizes)) == (30, 485)


@pytest.mark.parametrize("samples", [1, 300])
def test_no_tensor_of_a_backtest_is_much_larger_than_a_batchs_budget(samples):
    """One token for each column is tiny beside the covariate head and the sample paths."""
    y, known = series(400, "abcdefg"), series(500, "uv")
    likelihood = GaussianLikelihood() if samples > 1 else None
    fitted = model("ITransformer", 4, 96, n_epochs=0, likelihood=likelihood)
    fitted.fit(y[:120], future_covariates=known)
    with Sizes() as watch:
        options = {"start": 200, "num_samples": samples, "stride": 1 + samples // 30}
        fitted.historical_forecasts(y, None, known, forecast_horizon=96, retrain=False, **options)
    # The last is the whole result, on the host.
    assert max(watch.sizes[:-1]) <= 2 * _devices._BATCH_NUMBERS["cpu"]


def test_a_roll_outs_work_grows_with_its_length_alone():
    def work(steps):
        with Sizes() as watch:
            fitted.predict(steps, show_warnings=False)
        return sum(watch.sizes)

    fitted = model("ITransformer").fit(series())
    assert work(800) < 10.5 * work(80)


def test_running_out_of_memory_names_the_arguments_to_lower(fit):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    fitted = fit(frame())
    with torch.nn.modules.module.register_module_forward_pre_hook(exhaust):
        for work in (fitted.predict, lambda: fit(frame())):
            with pytest.raises(torch.OutOfMemoryError, match="batch_size") as caught:
                work()
            assert is_oom_error(caught.value)
