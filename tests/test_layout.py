"""Imports run one way, and each class explains itself."""

import ast
import doctest
import graphlib
import inspect
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name

import pytest
import torch

import ts_plugins.darts
import ts_plugins.sktime
from tests.helpers import ROOT
from ts_plugins import networks

HOSTS = {"darts", "sktime", "pytorch_lightning"}
SHARED = {"arguments", "columns", "guards"}
LAYERS = {
    "networks": {"arguments"},
    "engine": set(),
    "distributions": {"networks", "engine"},
    "fitting": {"arguments", "networks", "engine", "distributions"},
    "darts": {*SHARED, "networks", "engine", "distributions", "fitting"},
    "sktime": {*SHARED, "networks", "fitting", "darts"},
    "explain": {*SHARED, "networks", "engine", "fitting", "darts", "sktime"},
}

pytestmark = pytest.mark.every_architecture


def imports_of(path):
    """Also those inside functions, and those for type hints."""
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def imported(layer):
    for path in (ROOT / "ts_plugins" / layer).rglob("*.py"):
        yield from imports_of(path)


def test_no_files_import_each_other_in_a_circle():
    files = {
        tuple(
            part for part in path.relative_to(ROOT).with_suffix("").parts if part != "__init__"
        ): path
        for path in (ROOT / "ts_plugins").rglob("*.py")
    }
    graph = {
        module: {
            tuple(name) if tuple(name) in files else tuple(name[:-1])
            for name in imports_of(path)
            if name[0] == "ts_plugins"
        }
        for module, path in files.items()
    }
    assert ("ts_plugins", "darts", "_module") in graph["ts_plugins", "darts", "_overrides"]
    graphlib.TopologicalSorter(graph).prepare()  # This raises, and names the circle.


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    names = list(imported(layer))
    assert {name[1] for name in names if name[0] == "ts_plugins"} <= {layer, *LAYERS[layer]}
    forbidden = {"darts": {"sktime"}, "sktime": set(), "explain": set()}.get(layer, HOSTS)
    assert not {name[0] for name in names} & forbidden


@pytest.mark.parametrize(
    ("layer", "host"), [("sktime", "darts"), ("explain", "darts"), ("explain", "sktime")]
)
def test_other_layers_reach_a_hosts_models_only_through_their_interface(layer, host):
    names = [name for name in imported(layer) if name[:2] == ["ts_plugins", host]]
    assert names
    assert not [name for name in names if any(part.startswith("_") for part in name)]


def test_the_package_and_its_networks_load_no_host():
    code = f"import sys, ts_plugins.fitting.procedure; assert not {HOSTS} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def classes(name):
    return getattr(ts_plugins.darts, f"{name}Model"), getattr(
        ts_plugins.sktime, f"{name}Forecaster"
    )


def arguments(cls):
    return dict(list(inspect.signature(cls.__init__).parameters.items())[1:])


def test_help_explains_every_argument_and_no_other(name):
    for cls in classes(name):
        section = cls.__doc__.split("Parameters\n----------\n")[1].split("\n\n")[0]
        documented = [line.split()[0] for line in section.splitlines() if not line.startswith(" ")]
        assert sorted(documented) == sorted(arguments(cls))


@pytest.mark.the_seven
def test_both_hosts_have_the_networks_arguments_with_its_defaults(name):
    own = inspect.signature(getattr(networks, name).config_class).parameters
    for cls in classes(name):
        parameters = arguments(cls)
        assert list(parameters)[:2] == ["input_chunk_length", "output_chunk_length"]
        assert {key: parameters[key].default for key in own} == {
            key: p.default for key, p in own.items()
        }


def test_the_examples_in_the_docstrings_run(name):
    model = classes(name)[0]  # sktime's checks run the forecaster's.
    for cls in filter(None, (model.architecture, model)):
        namespace = {**vars(import_module(cls.__module__)), "torch": torch}
        test = doctest.DocTestParser().get_doctest(cls.__doc__, namespace, name, None, 0)
        failed, attempted = doctest.DocTestRunner().run(test)
        assert (failed, attempted > 0) == (0, True)
