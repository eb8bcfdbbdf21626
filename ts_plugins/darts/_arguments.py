"""The arguments that only the Darts models have."""

from __future__ import annotations

from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any


# Darts keeps these itself, some behind read-only properties, so they are not stored as fields.
@dataclass(eq=False, repr=False)
class DartsKeywords:
    """
    Parameters
    ----------
    input_chunk_length : int
        Steps of context that a forecast reads.
    output_chunk_length : int
        Steps forecast at once. Longer forecasts feed on their own output.
    output_chunk_shift : int
        Steps skipped between the context and the first forecast step.
    use_static_covariates : bool
        Read the series' static covariates, if they have any.
    likelihood : TorchLikelihood or None
        Forecast this distribution instead of a point. It replaces `loss`.
    loss_fn : torch.nn.Module or None
        A loss of your own, which sees the data's units. It replaces `loss`, and does nothing with a
        `likelihood`.
    torch_metrics : torchmetrics.Metric, a collection of them, or None
        Metrics to log in training and validation. They see the data's units.
    optimizer_cls : type or None
        The optimiser. None is Adam. A planned first fit of a bare architecture may take SOAP,
        unless you give a scheduler or an argument other than ``"lr"``.
    optimizer_kwargs : dict or None
        Its arguments. For Adam, ``"lr"`` defaults to 0.1 / `d_model`, and at most 3e-3. SOAP peaks
        at three times that.
    lr_scheduler_cls : type or None
        A PyTorch scheduler, in place of `lr_schedule` and `warmup_steps`.
    lr_scheduler_kwargs : dict or None
        Its arguments. They do nothing without `lr_scheduler_cls`.
    add_encoders : dict or None
        Covariates to generate from the time index, such as ``{"cyclic": {"future": ["hour"]}}``.
    pl_trainer_kwargs : dict or None
        Arguments of the Lightning ``Trainer``. A `precision` given here turns `fast_path` off.
    nr_epochs_val_period : int
        Epochs between validations.
    enable_finetuning : bool, dict or None
        Which parameters train, such as ``{"freeze": ["network.architecture.*"]}``.
    model_name : str or None
        Name of the folder for checkpoints and logs.
    work_dir : str or None
        Where that folder is. None is ``darts_logs`` in the working directory.
    save_checkpoints : bool
        Save the best and the last weights while training.
    log_tensorboard : bool
        Log to TensorBoard.
    force_reset : bool
        Discard earlier checkpoints of the same `model_name`.
    show_warnings : bool
        Show Lightning's notices and advice.
    """

    input_chunk_length: InitVar[int]
    output_chunk_length: InitVar[int]
    output_chunk_shift: InitVar[int] = 0
    _: KW_ONLY
    use_static_covariates: bool = True
    likelihood: InitVar[Any] = None
    loss_fn: InitVar[Any] = None
    torch_metrics: InitVar[Any] = None
    optimizer_cls: InitVar[type | None] = None
    optimizer_kwargs: InitVar[dict | None] = None
    lr_scheduler_cls: InitVar[type | None] = None
    lr_scheduler_kwargs: InitVar[dict | None] = None
    add_encoders: InitVar[dict | None] = None
    pl_trainer_kwargs: InitVar[dict | None] = None
    nr_epochs_val_period: InitVar[int] = 1
    enable_finetuning: InitVar[bool | dict | None] = None
    model_name: InitVar[str | None] = None
    work_dir: InitVar[str | None] = None
    save_checkpoints: InitVar[bool] = False
    log_tensorboard: InitVar[bool] = False
    force_reset: InitVar[bool] = False
    show_warnings: InitVar[bool] = False


@dataclass(eq=False, repr=False)
class OptionalLengths(DartsKeywords):
    """
    Parameters
    ----------
    input_chunk_length : int or None
        Steps of context that a forecast reads. None is as many as the network can use, as far as
        the series of the first fit have them.
    output_chunk_length : int or None
        Steps forecast at once. Longer forecasts feed on their own output. None is two seasons.
    """

    input_chunk_length: InitVar[int | None] = None
    output_chunk_length: InitVar[int | None] = None
