"""The random graphs of tests/gpu/test_forms.py, in the doubles and in TensorRT-RTX's builder."""

import pytest

from edgepack.runner.base.version import version_tuple
from tests.forms.checks import assert_right, build_joined
from tests.forms.random_graphs import random_result
from tests.packager.builds import build_engines, ops_on
from tests.packager.simulated_builds import infer_in_double
from tests.runner.runtime.devices import TARGETS

_RELEASES = ("7.1", "8.0", "8.2", "8.4", "8.5", "8.6", "10.3")


@pytest.mark.parametrize(
    "seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(7, 105))]
)
def test_a_random_graph_is_one_engine_that_gives_its_answer(tmp_path, seed):
    release = _RELEASES[seed % len(_RELEASES)]
    result = random_result(seed, has_grid_sample=version_tuple(release) >= (8, 5))
    joined, bundle = build_joined({"y": result}, tmp_path, **TARGETS[release], no_fallback=True)
    assert_right(joined, infer_in_double(bundle, release, joined.calls))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_real_parser_and_builder_take_it(tmp_path, seed):
    pytest.importorskip("tensorrt_rtx")
    results = {"y": random_result(seed)}
    _, bundle = build_joined(results, tmp_path, **TARGETS["rtx-1.4"])
    assert ops_on("cpu", bundle) <= {"GridSample"}
    build_engines(bundle)
