"""Every model keeps its tensors on one device, and its training step fit for capture."""

import pickle
from contextlib import nullcontext

import pandas as pd
import pytest
import torch
from darts.models import DLinearModel
from darts.utils.likelihood_models.torch import QuantileRegression
from torch.nn import functional

from tests.helpers import H, close, ensemble, forecaster, frame, model, series
from tests.pretend_gpu import PretendGPU
from ts_plugins.darts._trainers import worker_device
from ts_plugins.explain import diagnose, explain
from ts_plugins.networks import PatchTST

GPU = {"accelerator": "cuda"}
pytestmark = pytest.mark.filterwarnings("error:The training step could not be recorded")


@pytest.fixture
def gpu(monkeypatch):
    with PretendGPU(monkeypatch, count=2) as pretend:
        yield pretend


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def either_gpu(request):
    """A real GPU raises its faults, or warns of a step that it could not record."""
    if request.param == "real":
        yield
        return
    gpu = request.getfixturevalue("gpu")
    yield
    assert gpu.replays
    assert gpu.faults == []


def rough():
    y = frame()
    y.iloc[30:33], y.iloc[-3, 0] = None, 999
    y = series().with_values(y.to_numpy()).with_static_covariates(pd.DataFrame({"size": [1.0]}))
    return y, series(90, "p"), series(100, "u")


@pytest.mark.every_architecture
def test_a_fit_its_forecasts_explanation_and_files(name, either_gpu):
    y, *covariates = rough()
    settings = {"n_epochs": None, "effort": 0.03 if name != "PretrainedTransformer" else 1}
    fitted = model(name, trainer=GPU, likelihood=QuantileRegression([0.1, 0.5, 0.9]), **settings)
    fitted.fit(y[:60], *covariates)
    assert fitted.predict(2 * H, y, num_samples=5).n_samples == 5
    assert fitted.model.device.type == "cuda"
    explain(fitted, y)
    diagnose(fitted, y)
    fitted.save("m.pt")
    request = {"n": H, "series": y, "predict_likelihood_parameters": True}
    close(type(fitted).load("m.pt").predict(**request).values(), fitted.predict(**request).values())


def test_an_ensemble(either_gpu):
    y, *covariates = rough()
    likelihood = QuantileRegression([0.1, 0.5, 0.9])
    fitted = ensemble(pl_trainer_kwargs=GPU, likelihood=likelihood, effort=0.1, n_epochs=None)
    assert fitted.fit(y, *covariates).predict(H, num_samples=5).n_samples == 5


def test_an_update_on_the_second_gpu(gpu):
    served = forecaster("PatchTST", device="cuda:1", quantiles=(0.1, 0.9)).fit(frame()[:60])
    served.update(frame()[60:])
    gpu.seeded.clear()
    assert len(served.predict_quantiles(range(1, 3 * H), alpha=[0.2])) == 3 * H - 1
    assert set(gpu.seeded) == {1}
    assert gpu.faults == []


def test_attention_leaves_the_choice_of_kernels_to_the_process(gpu, monkeypatch):
    cuda, real, seen = torch.backends.cuda, functional.scaled_dot_product_attention, set()

    def kernels():
        kinds = "flash", "mem_efficient", "math", "cudnn"
        return tuple(getattr(cuda, f"{kind}_sdp_enabled")() for kind in kinds)

    def attend(*args, **kwargs):
        seen.add(kernels())
        return real(*args, **kwargs)

    before = kernels()
    monkeypatch.setattr(functional, "scaled_dot_product_attention", attend)
    model("EMAformer", trainer=GPU).fit(series()).predict(H)
    assert seen == {before}


def test_each_job_has_its_own_gpu_and_an_extra_member_takes_the_ensembles_device(gpu):
    given = {"accelerator": "gpu"}
    assert [worker_device(given, job)["devices"] for job in (None, 0, 1, 2)] == [[0], [0], [1], [0]]
    extra = [DLinearModel(6, H, n_epochs=30, optimizer_kwargs={"lr": 0.02})]
    fitted = ensemble(extra_members=extra).fit(series())  # It is told to stay on the CPU.
    assert fitted.blend_.members[-1].model.trainer_params["accelerator"] == "cpu"


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("mixed devices", lambda y: y + torch.ones(y.shape)),
        ("mixed devices", lambda y: y + torch.ones(y.shape, device="cuda:1")),
        ("capture", lambda y: y * y.abs().max().item()),
        ("capture", lambda y: y * torch.rand(())),
        ("capture", lambda y: y + torch.tensor([1.0], device=y.device)),
        ("capture", lambda y: y + y[y > 0].sum()),
    ],
    ids=["host", "other GPU", "item", "host random", "upload", "mask"],
)
def test_a_planted_fault_is_caught(kind, fault, gpu, monkeypatch):
    real = PatchTST.forecast
    monkeypatch.setattr(PatchTST, "forecast", lambda self, x: fault(real(self, x)))
    model("PatchTST", trainer=GPU, batch_size=4).fit(series())
    assert {each.partition(":")[0] for each in gpu.faults} == {kind}


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("kind", ["devices", "gpu", "ensemble", "sktime"])
def test_what_was_saved_on_another_gpu_forecasts_and_trains_on(kind, count, monkeypatch):
    trainer = {"accelerator": "gpu"} if kind == "gpu" else {"accelerator": "auto", "devices": [2]}
    with monkeypatch.context() as patch, PretendGPU(patch, count=3):
        if kind == "sktime":
            fitted = forecaster("PatchTST", device="cuda:1").fit(frame(), fh=[1])
        else:
            unfitted = model("PatchTST", trainer=trainer)
            fitted = (ensemble(pl_trainer_kwargs=trainer) if kind == "ensemble" else unfitted).fit(
                series()
            )
        expected = fitted.predict() if kind == "sktime" else fitted.predict(1).values()
        saved = pickle.dumps(fitted)
    with PretendGPU(monkeypatch, count) if count else nullcontext():
        loaded = pickle.loads(saved)
        if kind == "sktime":
            close(loaded.predict(), expected)
            assert not loaded.update(frame()).predict().equals(expected)
        else:
            close(loaded.predict(1).values(), expected)
            assert (loaded.fit(series(), epochs=1).predict(1).values() != expected).any()
