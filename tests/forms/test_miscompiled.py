"""Listed forms whose real engines are wrong in TensorRT-RTX 1.4, and what a build does instead."""

import pytest

from edgepack.remote.form_examples.expressions import Input, op
from edgepack.remote.form_examples.operands import GRID, IMAGE, VOLUME
from tests.forms.checks import assert_right, build_joined
from tests.packager.builds import graphs_of, infer, ops_on
from tests.runner.runtime.devices import TARGETS
from tests.support import noise

RTX = TARGETS["rtx-1.4"]
VOLUMES = Input("volumes", noise(3, 4, 2, 3, 4), fewest=1)


def strides_in(bundle):
    nodes = [node for model in graphs_of(bundle) for node in model.graph.node]
    return [list(each.ints) for node in nodes for each in node.attribute if each.name == "strides"]


@pytest.mark.parametrize(
    "settings",
    [
        {"strides": [2, 2, 2]},
        {"strides": [1, 3, 2], "pads": [0, 1, 2, 1, 0, 1]},
        {"strides": [2, 2, 2], "output_padding": [1, 0, 1], "dilations": [1, 2, 1], "group": 2},
        {"strides": [2, 2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2, 2], "output_shape": [4, 6, 8]},
    ],
)
def test_a_3d_deconvolution_stays_in_the_engine_without_its_strides(tmp_path, settings):
    result = op("ConvTranspose", VOLUMES, noise(4, 2, 3, 3, 3), **settings)
    joined, bundle = build_joined({"y": result}, tmp_path, **RTX, no_fallback=True)
    assert strides_in(bundle) == []
    assert_right(joined, [infer(bundle, **call) for call in joined.calls])


def test_other_releases_keep_those_strides(tmp_path):
    result = op("ConvTranspose", VOLUME, noise(4, 2, 3, 3, 3), strides=[2, 2, 2])
    assert strides_in(build_joined({"y": result}, tmp_path, target="orin")[1]) == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("between", "on_cpu"),
    [
        (lambda shared: shared, {"GridSample"}),
        (lambda shared: op("Relu", shared), {"GridSample"}),
        (lambda shared: op("Conv", shared, noise(4, 4, 1, 1)), set()),
        (lambda shared: IMAGE, set()),
    ],
)
def test_grid_sample_is_not_fused_with_a_tensor_that_others_read(tmp_path, between, on_cpu):
    shared = op("Tanh", IMAGE)
    results = {"y": op("Add", shared, op("ReduceMean", op("GridSample", between(shared), GRID)))}
    assert ops_on("cpu", build_joined(results, tmp_path, **RTX)[1]) == on_cpu
    assert ops_on("cpu", build_joined(results, tmp_path / "orin", target="orin")[1]) == set()
