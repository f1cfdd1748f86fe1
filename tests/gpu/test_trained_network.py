"""ImageNet's EfficientNet-B0 in FP16. TensorRT-RTX 1.4 fuses its last two convolutions wrongly."""

import numpy as np
import pytest

import edgepack
from tests.rig.devices import infer
from tests.support import build_here, noise

pytestmark = pytest.mark.gpu


def test_it_is_served_right_with_nearly_all_of_it_in_fp16(tmp_path, bare_target, root):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    network = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True).eval()
    pictures, source = noise(3, 3, 224, 224, spread=0.5), tmp_path / "net.onnx"
    unseen = torch.from_numpy(pictures[:1])
    torch.onnx.export(network, (unseen,), source, input_names=["x"], dynamo=False)
    bundle = build_here(source, tmp_path, precision="fp16", check_data=pictures[1:], **bare_target)
    (report,) = edgepack.deploy(bundle, "local", root=root, service="none", port=0, repair=True)
    (served,) = report["models"]
    got = infer(served["url"], "net", unseen.numpy())
    print("Repair:", served["repair"])
    assert (served["backend"], served["precision"]) == ("tensorrt", "fp16")
    assert not served["repair"] or served["repair"]["compute_share"] > 0.9
    np.testing.assert_allclose(got, network(unseen).detach(), atol=0.1)
