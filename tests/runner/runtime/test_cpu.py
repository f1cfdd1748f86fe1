"""Whose fault a failure in ONNX Runtime is."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import edgepack.runner
from edgepack.runner import EdgepackError, InputError
from edgepack.runner.base.errors import OutOfMemoryError
from edgepack.runner.runtime.cpu import open_session
from tests.support import build_here, noise, onnx_model, run_onnx


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = onnx_model(
        "g (int64[1] id, float[N] a, float[M] b) => (float[1] row, float[?] sum) "
        "{ row = Gather(table, id)  sum = Add(a, b) }",
        table=noise(20),
    )
    shapes = ["id=1,a=2,b=2", "id=1,a=4,b=4"]
    bundle = build_here(graph, tmp_path_factory.mktemp("cpu"), "cpu", shape=shapes)
    with edgepack.runner.load(bundle) as loaded:
        yield loaded


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_counts_the_zeros_of_a_pad_before_it(pool):
    graph = onnx_model(
        f"g (float[1, 1, 2, 2] x) => (float[1, 1, 3, 3] y) "
        f"{{ padded = Pad(x, pads)  y = {pool} <kernel_shape = [2, 2]> (padded) }}",
        pads=[0, 0, 2, 2, 0, 0, 0, 0],
    )
    x = {"x": -np.ones((1, 1, 2, 2), np.float32)}
    (got,) = open_session(graph.SerializeToString()).run(None, x)
    np.testing.assert_array_equal(got, run_onnx(graph, x)["y"])


def inputs(index=0, b=2):
    return {"id": np.array([index]), "a": noise(2), "b": noise(b)}


@pytest.mark.parametrize("bad", [inputs(index=20), inputs(b=3)], ids=["index", "broadcast"])
def test_an_input_that_the_graph_cannot_take(model, bad):
    with pytest.raises(InputError, match="cannot run on this input"):
        model.infer(bad)
    np.testing.assert_array_equal(model.infer(inputs(3))["row"], noise(20)[3:4])


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Fail("The thread pool has stopped"), EdgepackError),
        (Fail("Failed to allocate memory for requested buffer of size 80"), OutOfMemoryError),
        (MemoryError("std::bad_alloc"), OutOfMemoryError),
    ],
)
def test_a_fault_of_its_own_is_not_blamed_on_the_input(model, failure, kind):
    broken = mock.patch.object(onnxruntime.InferenceSession, "run", side_effect=failure)
    with broken, pytest.raises(EdgepackError, match="has stopped|out of memory") as raised:
        model.infer(inputs())
    assert type(raised.value) is kind
