"""16 sources of 1080p NV12 frames, as the service's streams and as threads of OpenCV glue.

    python -m benchmarks.gpu_streams

It needs what gpu_frames needs, and uses its detector. The frames lie in memory, as a decoder leaves
them, so no time goes to decoding on either side.
"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edgepack.runner
from benchmarks.gpu_frames import HEIGHT, as_nv12, build, camera_frame, letterbox, with_opencv
from benchmarks.serving import load
from edgepack.runner.runtime.loader import load_file
from edgepack.runner.runtime.tensorrt.frame_buffers import SharedBlock
from edgepack.runner.service.core.models import Models
from edgepack.runner.service.core.service import Service
from edgepack.runner.service.streams.analysis import Analysis
from edgepack.runner.service.streams.records import StreamSettings
from edgepack.runner.tasks.frames import Frame, as_frame
from edgepack.runner.video.sources import VideoSource

SOURCES, SECONDS, GOAL = 16, 5.0, 4

# Takes one frame of its source to boxes.
Step = Callable[[], Any]


def as_decoded(nv12: np.ndarray) -> Frame:
    """In shared memory, as a stream gets it from its decoder's process."""
    with open(os.memfd_create("frame"), "wb") as file:
        file.write(nv12.data)
        file.flush()
        block = SharedBlock.of_file(file.fileno())
    luma = np.ndarray((HEIGHT, nv12.shape[1]), np.uint8, block)
    chroma = np.ndarray((HEIGHT // 2, nv12.shape[1]), np.uint8, block, luma.nbytes)
    return as_frame((luma, chroma), "nv12", "bt601", "limited")


def frames_a_second(steps: Sequence[Step]) -> float:
    def run(step: Step) -> int:
        count = 0
        while time.perf_counter() < start + SECONDS:
            step()
            count += 1
        return count

    for step in [*steps] * 3:  # pins each block, and captures the CUDA graphs
        step()
    start = time.perf_counter()
    with ThreadPoolExecutor(len(steps)) as pool:
        return sum(pool.map(run, steps)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tensorrt", help="cpu only tries the benchmark out")
    backend = parser.parse_args().backend
    cv2.setNumThreads(1)
    bgr = camera_frame()
    nv12 = as_nv12(bgr)
    with tempfile.TemporaryDirectory() as scratch:
        root, models = Path(scratch), Models()
        bundle = build(root, letterbox(bgr), batches=(1, 4, 8, SOURCES))
        with edgepack.runner.load(bundle, backend, root=root) as model:

            def glue(frame: np.ndarray) -> np.ndarray:
                return with_opencv(model, cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12))

            glued_boxes = len(glue(nv12))
            glued = frames_a_second([functools.partial(glue, nv12.copy()) for _ in range(SOURCES)])
        with load_file(bundle, backend, root / "engines", strict=False) as executor:
            models.serve(executor, "benchmark")
            settings = StreamSettings("camera", VideoSource("memory"), executor.name)
            streams = [Analysis(settings, Service(models)) for _ in range(SOURCES)]
            steps = [functools.partial(each.observe, as_decoded(nv12), 0) for each in streams]
            streamed_boxes, streamed = len(steps[0]().result), frames_a_second(steps)
    print(f"{load()}; {backend}")
    print(f"Streams:     {streamed:7.0f} frames a second, {streamed_boxes} boxes each")
    print(f"OpenCV glue: {glued:7.0f} frames a second, {glued_boxes} boxes each")
    ratio = streamed / glued
    print(f"{ratio:.2f} times as many (goal {GOAL}: {'met' if ratio >= GOAL else 'MISSED'})")


if __name__ == "__main__":
    main()
