"""Every listed form, and random graphs of them, as real engines against ONNX Runtime."""

import json

import pytest

import edgepack
from edgepack.remote.form_examples.catalog import FAMILIES, fits_an_engine
from edgepack.runner.base.errors import WrongAnswerError
from tests.forms.checks import SIZED_BY_DATA, assert_right, build_joined, target_of
from tests.forms.random_graphs import random_result
from tests.packager.builds import backends, ops_on
from tests.support import cli

pytestmark = pytest.mark.gpu

EXAMPLES = {
    f"{family}_{name}": example
    for family, examples in FAMILIES.items()
    for name, example in examples.items()
    if example.since
}
# TensorRT-RTX rounds the operands of products to 10 bits. A misread form is off by far more.
_TOLERANCE = 1e-2
# TensorRT-RTX 1.4 fuses a chain of reductions wrongly, although each of its forms is right.
_MISCOMPILED_SEED = 39


def assert_right_on_the_gpu(result, folder, **options):
    joined, bundle = build_joined({"y": result}, folder, no_fallback=True, **options)
    assert backends(bundle) == ["tensorrt"]
    assert_engines_right(joined, bundle)


def assert_engines_right(joined, bundle):
    with edgepack.runner.load(bundle, backend="tensorrt", strict=True) as model:
        assert_right(joined, [model.infer(call) for call in joined.calls], _TOLERANCE)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_form(tmp_path, gpu_target, name):
    if not fits_an_engine(EXAMPLES[name], target_of(gpu_target)):
        pytest.skip("this TensorRT does not have it")
    assert_right_on_the_gpu(EXAMPLES[name].result, tmp_path, **gpu_target)


@pytest.mark.parametrize("name", SIZED_BY_DATA)
def test_a_form_whose_size_depends_on_the_data(tmp_path, gpu_target, name):
    if gpu_target["target"] == "rtx":
        pytest.skip("TensorRT-RTX does not have it")
    assert_right_on_the_gpu(SIZED_BY_DATA[name], tmp_path, **gpu_target, data_dependent="gpu")


@pytest.mark.parametrize("seed", [seed for seed in range(80) if seed != _MISCOMPILED_SEED])
def test_a_random_graph(tmp_path, gpu_target, seed):
    joined, bundle = build_joined({"y": random_result(seed)}, tmp_path, **gpu_target)
    assert ops_on("cpu", bundle) <= {"GridSample"}
    assert_engines_right(joined, bundle)


def test_a_miscompiled_graph_is_stopped_and_then_mended(tmp_path, gpu_target):
    if not gpu_target["tensorrt"].startswith("1.4."):
        pytest.skip("only TensorRT-RTX 1.4 is known to miscompile it")
    results = {"y": random_result(_MISCOMPILED_SEED)}
    joined, bundle = build_joined(results, tmp_path, **gpu_target)
    with pytest.raises(WrongAnswerError):
        assert_engines_right(joined, bundle)
    found = json.loads(cli("diagnose", bundle, "-o", tmp_path, "--json", check=False).stdout)
    assert len(found["options"]["cpu_node"]) == 1
    assert_engines_right(*build_joined(results, tmp_path / "new", **gpu_target, **found["options"]))
