"""Faults that are planted in the real TensorRT's input, as tests/remote does with its double."""

import os

import pytest

from edgepack.runner.runtime.tensorrt.library import open_library
from tests.planted import scenarios

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("name", scenarios.CASES)]


@pytest.fixture
def device(tmp_path, bare_target, root, monkeypatch):
    """An engine that is built on the host would not meet the planted fault."""
    site, module = tmp_path / "site", open_library("tensorrt_rtx").name
    site.mkdir()
    hook = f"import planted, {module}\nplanted.plant_in_parser(vars({module}))\n"
    (site / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    return scenarios.PlantedDevice(site, "local", bare_target, root=root)


def test_the_node_is_named(device, name, tmp_path):
    scenarios.is_named(device, scenarios.CASES[name], tmp_path)


def test_the_model_is_repaired(device, name, tmp_path):
    scenarios.is_repaired(device, scenarios.CASES[name], tmp_path)
