"""Memory that grows with the data alone."""

import pytest
import torch

from tests.helpers import H, frame, model, series
from ts_plugins.darts import _training


def test_an_epoch_visits_each_window_once(fit):
    fitted = fit([frame(rows) for rows in (16, 20, 140)], batch_size=8)
    dataset = fitted.module.trainer.datamodule.train_dataset
    assert sorted(dataset.ids) == list(range(1 + 5 + 125))
    assert fitted.module.trainer.global_step == 17


def test_memory_does_not_grow_with_the_context(name):
    def size(context):
        dataset = model(name, context)._build_train_dataset([series(3000)], None, None, None, None)
        return sum(x.nbytes for x in vars(dataset.store).values() if isinstance(x, torch.Tensor))

    assert size(500) <= size(5) < 4 * series(3000).values().nbytes


def test_a_backtests_batches_do_not_grow_with_its_length(name, monkeypatch):
    fitted, sizes = model(name).fit(series()), []
    monkeypatch.setitem(
        _training._BATCH_ACTIVATIONS, "cpu", 30 * fitted.model.network.architecture.activations
    )
    fitted.model.network.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    fitted.historical_forecasts(series(500), forecast_horizon=H, retrain=False)
    assert (max(sizes), sum(sizes)) == (30, 485)


def test_running_out_of_memory_names_the_arguments_to_lower(fit):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    fitted = fit(frame())
    with torch.nn.modules.module.register_module_forward_pre_hook(exhaust):
        for work in (fitted.predict, lambda: fit(frame())):
            with pytest.raises(torch.OutOfMemoryError, match="batch_size"):
                work()
