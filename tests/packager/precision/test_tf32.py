"""TensorRT-RTX rounds the factors of products even in FP32, and its check must allow for that."""

import numpy as np
import onnx_ir as ir

from edgepack.packager.graphs.session import Session
from edgepack.packager.precision.tf32 import round_to_tf32
from edgepack.runner.tasks.values import value_mismatch
from tests.packager.builds import manifest_of
from tests.support import build_here, noise, onnx_model

WEIGHTS, SAMPLES = noise(16, 64), noise(2, 16, seed=1, spread=30)


def product(then):
    text = f'g (float[1, 16] x) => (float[1, 64] y) {{ ["dense"] a = MatMul(x, w) y = {then}(a) }}'
    return onnx_model(text, w=WEIGHTS)


def tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def test_factors_keep_ten_bits_at_any_size():
    graph = ir.from_proto(product("Identity")).graph
    round_to_tf32(graph, {"dense"})
    for scale in (1e-12, 1, 1e12):
        x = np.eye(1, 16, dtype=np.float32) * np.float32(1.2345678 * scale)
        got = Session(graph, []).step({"x": x})["y"]
        np.testing.assert_array_equal(got, tf32(x) @ tf32(WEIGHTS))


def mismatch_of_a_rounding_engine(folder, target):
    bundle = build_here(product("Sin"), folder, target, precision="fp32", check_data=SAMPLES)
    (comparison,), x = manifest_of(bundle).variants[0].comparisons, SAMPLES[:1]
    exact, rounded = np.sin(x @ WEIGHTS), np.sin(tf32(x) @ tf32(WEIGHTS))
    return value_mismatch(comparison, 0, {"y": exact}, {"y": rounded})


def test_a_sensitive_model_passes_with_a_notice(tmp_path, caplog):
    assert mismatch_of_a_rounding_engine(tmp_path, "rtx") is None
    assert "may round the factors of products to 10 bits" in caplog.text


def test_other_targets_must_be_exact(tmp_path, caplog):
    assert "is off by" in mismatch_of_a_rounding_engine(tmp_path, "orin")
    assert "10 bits" not in caplog.text
