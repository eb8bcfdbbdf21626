"""Each private name of a host that we override or call. A failure means that it changed."""

import ast
import inspect
import re
from dataclasses import fields

import pytest
import torch
from darts import TimeSeries
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule as Module
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel as Model
from darts.utils.data.torch_datasets.utils import _batch_collate_fn_train, _train_sample_from_shapes
from darts.utils.data.utils import _process_sample_weight
from darts.utils.historical_forecasts import _process_historical_forecast_input
from darts.utils.historical_forecasts.optimized_historical_forecasts_torch import (
    _create_dataset_bounds,
)
from darts.utils.timeseries_generation import _build_forecast_series_from_schema
from pytorch_lightning.tuner.lr_finder import _LRCallback
from sktime.forecasting.base import BaseForecaster
from sktime.forecasting.base._base import _format_moving_cutoff_predictions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.helpers import ROOT, forecaster, frame, model, series
from ts_plugins.darts import PatchTSTModel
from ts_plugins.engine._replay import _HOOKS

DATA = "series past_covariates future_covariates"
DARTS = [
    (Model._build_train_dataset, f"{DATA} sample_weight max_samples_per_ts stride"),
    (Model._build_inference_dataset, f"n {DATA} stride bounds"),
    (
        Model._setup_for_train,
        "train_dataset val_dataset trainer verbose epochs dataloader_kwargs load_best",
    ),
    (Model._setup_for_predict, "n dataset trainer batch_size"),
    (Model._setup_trainer, "trainer model verbose epochs"),
    (Model._init_trainer, "trainer_params max_epochs"),
    (Model._train, "trainer model datamodule load_best"),
    (
        Model._predict,
        "trainer model datamodule n_jobs verbose values_only predict_likelihood_parameters",
    ),
    (Model._create_model, "train_sample"),
    (Model._verify_dtypes, "ds_output"),
    (Model._verify_static_covariates, "static_covariates"),
    (Model._load_from_checkpoint, "file_path trusted"),
    (Model._extract_torch_model_params, "kwargs"),
    (Model._extract_pl_module_params, "kwargs"),
    (Model._check_ckpt_parameters, "tfm_save"),
    (Model._clean, ""),
    (Model._default_save_path, ""),
    (Model._ckpt_skipped_params.fget, ""),
    (Model.predict.__wrapped__, "n series"),
    (Model.predict_from_dataset.__wrapped__, "n dataset trainer"),
    (Module._compute_loss, "output target criterion sample_weight"),
    (Module._update_metrics, "output target metrics"),
    (_batch_collate_fn_train, "batch"),
    (_train_sample_from_shapes, "train_sample_shape dtype"),
    (_process_sample_weight, "sample_weight target_series"),
    (_process_historical_forecast_input, f"model {DATA} forecast_horizon"),
    (
        _create_dataset_bounds,
        f"model {DATA} start start_format forecast_horizon stride overlap_end",
    ),
    (_build_forecast_series_from_schema, "values schema pred_start predict_likelihood_parameters"),
    (Model._check_optimizable_historical_forecasts, "retrain"),
    (Model._optimized_historical_forecasts, f"{DATA} num_samples start start_format"),
    (Model._target_window_lengths.fget, ""),
    (Model._model_encoder_settings.fget, ""),
    (_LRCallback.on_train_batch_end, "trainer"),
]
SKTIME = [
    (BaseForecaster._check_fh, "fh pred_int"),
    (BaseForecaster._check_X, "X"),
    (BaseForecaster._get_columns, "method"),
    (BaseForecaster._set_cutoff_from_y, "y"),
    (BaseForecaster._update_predict_single, "y fh X update_params"),
    (BaseForecaster._predict_moving_cutoff, "y cv X update_params reset_forecaster"),
    (_format_moving_cutoff_predictions, "y_preds cutoffs"),
]
PYTORCH = [
    (torch.nn.Module._load_from_state_dict, "state_dict prefix"),
    (TorchDispatchMode.__torch_dispatch__, "func types args kwargs"),
    (tree_leaves, "tree"),
    (tree_map_only, "type_or_types_or_pred func tree"),
]
SEAMS = DARTS + SKTIME + PYTORCH


@pytest.mark.parametrize(("function", "leading"), SEAMS, ids=[f.__qualname__ for f, _ in SEAMS])
def test_the_host_still_has_this_signature(function, leading):
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert names[: len(leading.split())] == leading.split()


def test_the_hosts_still_keep_these_attributes():
    assert {"_considers_static_covariates", "_model_params"} <= set(vars(model("PatchTST")))
    fitted = forecaster("PatchTST").fit(frame())
    assert {"_state", "_fh", "_y_metadata", "_converter_store_y"} <= set(vars(fitted))


def test_pytorch_still_keeps_these_attributes():
    layer, x = torch.nn.Linear(1, 1), torch.ones(1)
    optimizer = torch.optim.SGD(layer.parameters())
    owners = {
        layer: _HOOKS,
        torch.nn.modules.module: [f"_global{kind}" for kind in _HOOKS],
        layer.weight: ["_backward_hooks", "_post_accumulate_grad_hooks"],
        optimizer: ["_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"],
        torch.ops.aten: ["_unsafe_view", "_to_copy"],
    }
    assert [name for x, names in owners.items() for name in names if not hasattr(x, name)] == []
    assert torch.ops.aten.add_.Tensor._schema.is_mutable
    torch._foreach_copy_([x], [3 * x])
    torch._foreach_lerp_([x], [0 * x], 0.5)
    assert x == 1.5


def test_darts_private_names_are_called_in_one_file_and_overridden_in_one():
    theirs = {*dir(Model), *dir(Module), *dir(TimeSeries), *vars(series()), "_model_params"}
    theirs -= {*dir(torch.nn.Module), "_replace"}
    theirs |= {function.__name__ for function, _ in DARTS}
    private = {name for name in theirs if re.match("_[a-z]", name)}
    used = {}
    for path in (ROOT / "ts_plugins/darts").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if (name := getattr(node, "attr", getattr(node, "name", None))) in private:
                used.setdefault(path.name, set()).add(name)
    assert sorted(used) == ["_overrides.py", "_seams.py"], used


def test_only_the_times_and_values_of_a_series_depend_on_its_rows():
    """Forecasts are copies of their input with these replaced."""
    assigned = set(re.findall(r"self\.(_\w+)(?:: .+)? = ", inspect.getsource(TimeSeries)))
    whole, part = vars(series()), vars(series()[3:9])
    differing = {key for key in assigned if key not in whole or repr(whole[key]) != repr(part[key])}
    assert differing == {"_time_index", "_values", "_start_time", "_end_time"}
    assert isinstance(whole["_attrs"], dict)


def test_we_restate_every_darts_keyword_with_its_default():
    theirs = {
        **inspect.signature(Module.__init__).parameters,
        **inspect.signature(Model.__init__).parameters,
    }
    ours = inspect.signature(PatchTSTModel.__init__).parameters
    ours_by_design = {
        "n_epochs",
        "batch_size",
        "work_dir",
        "loss_fn",
        "optimizer_cls",
        "use_reversible_instance_norm",
    }
    assert set(theirs) - set(ours) == {"train_sample_shape"}
    assert {
        key for key in set(theirs) & set(ours) if theirs[key].default != ours[key].default
    } == ours_by_design
    assert not {field.name for field in fields(PatchTSTModel)} & {"likelihood", "pl_trainer_kwargs"}
