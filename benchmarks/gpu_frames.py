"""From a 1080p frame to boxes on a GPU: `predict`, beside the usual ways around the same engine.

    python -m benchmarks.gpu_frames

It needs TensorRT-RTX, PyTorch with torchvision, and OpenCV. If Ultralytics is installed, its
predictor is timed too. The detector has the layers of a YOLOv8n and random weights; 100 of its
8,400 rows pass the threshold.
"""

import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
import torchvision

import edgepack
import edgepack.runner
from benchmarks.gpu_detector import SIDE, write_detector
from benchmarks.gpu_models import engine_alone, medians_us
from benchmarks.serving import serving
from edgepack.runner.client import Client
from edgepack.runner.runtime.model import Model
from edgepack.runner.runtime.tensorrt.cuda import Cuda, find_gpu
from edgepack.runner.runtime.tensorrt.library import open_library

WIDTH, HEIGHT = 1920, 1080
SCORE, IOU = 0.25, 0.7
_FITTED_HEIGHT = SIDE * HEIGHT // WIDTH
_BAR = (SIDE - _FITTED_HEIGHT) // 2

Way = Callable[[], Any]


def camera_frame() -> np.ndarray:
    """Detail at every scale, so that its JPEG is about as large as a photo's."""
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(random.normal(0, 2 + step, (HEIGHT // step, WIDTH // step, 3)), (WIDTH, HEIGHT))
        for step in (1, 4, 16, 40)
    ]
    return np.clip(sum(layers) + 128, 0, 255).astype(np.uint8)


def as_nv12(bgr: np.ndarray) -> np.ndarray:
    i420 = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    chroma = i420[HEIGHT:].reshape(2, -1).T.reshape(HEIGHT // 2, WIDTH)
    return np.concatenate([i420[:HEIGHT], chroma])


def letterbox(bgr: np.ndarray) -> np.ndarray:
    small = cv2.resize(bgr, (SIDE, _FITTED_HEIGHT))
    boxed = cv2.copyMakeBorder(small, _BAR, _BAR, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return np.ascontiguousarray(boxed[..., ::-1].transpose(2, 0, 1)[None])


def with_opencv(model: Model, bgr: np.ndarray) -> np.ndarray:
    """The glue that a user writes around `infer`."""
    (output,) = model.infer({"images": letterbox(bgr)})["output0"]
    scores = output[4:].max(0)
    rows = scores > SCORE
    boxes, classes = output[:4, rows].T, output[4:, rows].argmax(0).astype(np.int32)
    boxes[:, :2] -= boxes[:, 2:] / 2
    kept = boxes[np.ravel(cv2.dnn.NMSBoxesBatched(boxes, scores[rows], classes, SCORE, IOU))]
    kept[:, 2:] += kept[:, :2]
    return (kept - [0, _BAR, 0, _BAR]) * (WIDTH / SIDE)


class EngineInTorch:
    """The bundle's own engine as a CUDA graph, with its buffers as PyTorch's tensors."""

    def __init__(self, model: Model, fitted: np.ndarray) -> None:
        engine = model._executor.segments[0].engine
        with engine.resources.cuda:
            buffers = engine.new_buffers()
        self.floor = engine_alone(engine, {"images": fitted}, buffers)
        self.input = self._tensor(buffers["images"].address, fitted.shape, "|u1")
        self.output = self._tensor(buffers["output0"].address, model.outputs[0]["shape"], "<f4")

    def run(self) -> torch.Tensor:
        torch.cuda.synchronize()
        self.floor()
        return self.output

    @staticmethod
    def _tensor(address: int, shape: Any, dtype: str) -> torch.Tensor:
        memory = {"data": (address, False), "shape": tuple(shape), "typestr": dtype, "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=memory), device="cuda")


def with_torch(engine: EngineInTorch, bgr: np.ndarray) -> torch.Tensor:
    pixels = torch.from_numpy(bgr).cuda().permute(2, 0, 1).flip(0)[None].half()
    small = torch.nn.functional.interpolate(pixels, (_FITTED_HEIGHT, SIDE), mode="bilinear")
    engine.input[:, :, _BAR:-_BAR] = small
    (output,) = engine.run()
    scores, classes = output[4:].max(0)
    rows = scores > SCORE
    boxes = torchvision.ops.box_convert(output[:4, rows].T, "cxcywh", "xyxy")
    return boxes[torchvision.ops.batched_nms(boxes, scores[rows], classes[rows], IOU)].cpu()


def with_ultralytics(engine: EngineInTorch, bgr: np.ndarray) -> Way:
    """Its own preprocessing and NMS. It cannot load TensorRT-RTX, so it is handed the engine."""
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO

    def inference(images: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        engine.input[...] = (images * 255).round()
        return engine.run().clone()

    yolo = YOLO("yolov8n.yaml")
    yolo.predict(bgr, imgsz=SIDE, rect=False, conf=SCORE, iou=IOU, device=0, verbose=False)
    yolo.predictor.inference = inference
    return lambda: yolo.predictor(bgr)[0].boxes.xyxy.cpu()


def build(folder: Path, fitted: np.ndarray, batches: Sequence[int] = (1,)) -> Path:
    """Each of the `batches` gets a profile of its own."""
    write_detector(folder / "detector.onnx", fitted, SCORE)
    return edgepack.build(
        folder / "detector.onnx",
        "rtx",
        tensorrt=open_library("tensorrt_rtx").version,
        precision="fp16",
        max_drop=0.5,  # random weights have no accuracy to keep
        data=np.concatenate([np.roll(fitted, shift, -1) for shift in range(4)]),
        shape=[(batch, *fitted.shape[1:]) for batch in batches],
        profile_strategy="range+optimal",
        preprocess={"preset": "unit", "resize": "letterbox", "padding": 114, "filter": "linear"},
        detection={"head": "yolo", "score_threshold": SCORE, "iou_threshold": IOU},
        output=folder,
    )


def written_into(buffer: np.ndarray, frame: np.ndarray) -> np.ndarray:
    buffer[...] = frame
    return buffer


def measure(model: Model, client: Client, bgr: np.ndarray) -> dict[str, float]:
    nv12, jpeg = as_nv12(bgr), cv2.imencode(".jpg", bgr)[1].tobytes()
    engine = EngineInTorch(model, letterbox(bgr))
    pinned_bgr = written_into(model.frame_buffer(WIDTH, HEIGHT, "bgr"), bgr)
    pinned_nv12 = written_into(model.frame_buffer(WIDTH, HEIGHT, "nv12"), nv12)
    shared_bgr = written_into(client.frame_buffer(WIDTH, HEIGHT, "bgr"), bgr)
    from_bgr: dict[str, Way] = {
        "predict, BGR": lambda: model.predict(bgr, "bgr"),
        "predict, BGR in place": lambda: model.predict(pinned_bgr, "bgr"),
        "client, BGR": lambda: client.predict(model.name, bgr, "bgr"),
        "client, BGR in place": lambda: client.predict(model.name, shared_bgr, "bgr"),
        "OpenCV glue, BGR": lambda: with_opencv(model, bgr),
        "PyTorch": lambda: with_torch(engine, bgr),
    }
    if importlib.util.find_spec("ultralytics"):
        from_bgr["Ultralytics"] = with_ultralytics(engine, bgr)
    wanted = np.clip(with_opencv(model, bgr), 0, [WIDTH, HEIGHT] * 2)
    for label in ("predict, BGR", "predict, BGR in place", "client, BGR", "client, BGR in place"):
        got = from_bgr[label]().boxes
        np.testing.assert_allclose(np.sort(got, axis=0), np.sort(wanted, axis=0), atol=0.01)
    print("Boxes found:", {label: len(way()) for label, way in from_bgr.items()})
    from_nv12: dict[str, Way] = {
        "predict, NV12": lambda: model.predict(nv12, "nv12"),
        "predict, NV12 in place": lambda: model.predict(pinned_nv12, "nv12"),
        "client, NV12": lambda: client.predict(model.name, nv12, "nv12"),
        "OpenCV glue, NV12": lambda: with_opencv(model, cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)),
    }
    from_jpeg: dict[str, Way] = {
        "predict, JPEG": lambda: model.predict(jpeg),
        "OpenCV, decoding the JPEG": lambda: cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1),
    }
    with Cuda():
        times = medians_us({"engine alone": engine.floor, **from_bgr, **from_nv12}, calls=100)
        return {**times, **medians_us(from_jpeg, calls=20)}


def report(us: dict[str, float]) -> None:
    print(f"{find_gpu().name}, {open_library('tensorrt_rtx').title}")
    for label, taken in us.items():
        print(f"{label:28}{taken:8.0f} µs")
    peers = [label for label in ("PyTorch", "Ultralytics") if label in us]
    at_least = {
        "times as fast as the glue, BGR": (us["OpenCV glue, BGR"] / us["predict, BGR"], 3),
        "times as fast as the glue, NV12": (us["OpenCV glue, NV12"] / us["predict, NV12"], 6),
        **{f"times as fast as {peer}": (us[peer] / us["predict, BGR"], 1) for peer in peers},
    }
    decoding = us["OpenCV, decoding the JPEG"]
    at_most = {
        "µs above the engine, in place": (us["predict, BGR in place"] - us["engine alone"], 250),
        "times OpenCV's decoding, JPEG": (us["predict, JPEG"] / decoding, 1.25),
        "µs more through the client": (us["client, BGR"] - us["predict, BGR"], 200),
    }
    for label, (figure, goal) in {**at_least, **at_most}.items():
        met = figure >= goal if label in at_least else figure <= goal
        print(f"{figure:8.2f} {label} (goal {goal}: {'met' if met else 'MISSED'})")


def main() -> None:
    cv2.setNumThreads(1)
    bgr = camera_frame()
    with contextlib.ExitStack() as cleanup:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        bundle = build(root, letterbox(bgr))
        model = cleanup.enter_context(edgepack.runner.load(bundle, "tensorrt", root=root))
        assert model.precision == "fp16"
        cleanup.enter_context(serving(bundle, root))
        report(measure(model, cleanup.enter_context(Client(str(root))), bgr))


if __name__ == "__main__":
    main()
