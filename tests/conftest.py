import zlib

import matplotlib
import pytest
import torch

from tests.helpers import ARCHITECTURES, HOSTS, NAMES, OTHERS

matplotlib.use("agg")
torch.set_num_threads(1)  # The models are tiny, and the workers share the cores.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Most tests check the shared code, so each runs on one model unless `slow` ones do."""
    items[:] = [item for item in items if _name(item) not in OTHERS or _names(item) is NAMES]
    for item in items:
        name, names = _name(item), _names(item)
        exempt = any(map(item.get_closest_marker, ("every_architecture", "gpu")))
        if name in NAMES and not exempt:
            others = item.name.replace(name, "", 1)
            if names[zlib.crc32(others.encode()) % len(names)] != name or _is_other_host(item):
                item.add_marker(pytest.mark.slow)


def _name(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("name")


def _names(item):
    return ARCHITECTURES if item.get_closest_marker("the_seven") else NAMES


def _is_other_host(item):
    """The tests of rough data train whole plans, and so take the two hosts in turn as well."""
    params = dict(item.callspec.params)
    if item.path.stem != "test_rough_data" or "fit" not in params:
        return False
    host, name = params["fit"], params["name"]
    others = item.name.replace(f"{host.__name__}-{name}", "", 1)
    return HOSTS[zlib.crc32(others.encode()) % len(HOSTS)] is not host


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seeded_and_in_an_empty_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=NAMES)
def name(request):
    """Each single model."""
    return request.param


@pytest.fixture(params=HOSTS, ids=lambda host: host.__name__)
def fit(request, name):
    """Fits each model through each host, behind one interface."""
    return lambda *data, **arguments: request.param(name, *data, **arguments)
