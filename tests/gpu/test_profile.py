"""`edgepack profile` on a real engine."""

import pytest

from tests.cli.test_profile import convolutions
from tests.runner.runtime.picture_cases import DETECTOR
from tests.support import build_here, cli_json, noise

pytestmark = pytest.mark.gpu


def test_layers_have_the_models_names_and_their_real_precision(tmp_path, gpu_target):
    # On made-up pixels of up to 255, the build would keep the body in FP32.
    samples = noise(2, 1, 48, 48)
    bundle = build_here(
        convolutions(), tmp_path, precision="fp16", check_data=samples, **gpu_target
    )
    profile = cli_json("profile", bundle, "--backend=tensorrt", "--seconds=0.3")
    body = [layer for layer in profile["layers"] if "<body>" in layer["nodes"]]
    assert any(layer["precision"] == "fp16" and layer["ms"] > 0 for layer in body), profile
    assert {layer["unit"] for layer in profile["layers"]} == {"GPU"}


def test_a_picture_model_is_timed_from_frame_to_results(tmp_path, gpu_target):
    profile = cli_json("profile", DETECTOR.build(tmp_path, gpu_target), "--seconds=0.3")
    names = [stage["name"] for stage in profile["stages"]]
    assert names == ["fit", "segment 1: engine", "segment 1: copy out", "decode"]
