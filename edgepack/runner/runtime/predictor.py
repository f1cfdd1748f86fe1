"""From pictures to results: fit, run, decode."""

import os
from typing import Any, Callable, Iterable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from ..base.arrays import Arrays
from ..base.errors import InputError
from ..format.manifest import Manifest
from ..format.pictures import ImageInput
from ..tasks import image_files
from ..tasks.candidates import Candidates
from ..tasks.fitting import Fitter
from ..tasks.frames import MOST_PIXELS, Frame, as_frame, frame_shape
from ..tasks.images import Placement
from ..tasks.results import Result
from ..tasks.task import Task, Thresholds
from .batches import batch_sizes
from .executor import Executor
from .tensorrt.frame_pipeline import FramePipeline
from .tensorrt.kernel_check import checked_kernels
from .tensorrt.segment import GpuSegment

# The frames of one batch are in memory together, so large ones make it smaller.
_PIXELS_IN_A_BATCH = MOST_PIXELS


class FrameOptions(NamedTuple):
    """How to read an array. An image file says it all by itself."""

    format: Optional[str] = None
    color_matrix: Optional[str] = None
    color_range: Optional[str] = None


class RawResult(NamedTuple):
    """One frame's part of a run. Decoding it needs no model."""

    task: Task
    outputs: Arrays
    candidates: Optional[Candidates]
    placement: Placement
    thresholds: Thresholds
    decoded: Optional[Result] = None

    @property
    def gives_masks(self) -> bool:
        return self.task.gives_masks(self.outputs)

    def decode(self) -> Result:
        task, outputs, candidates, placement, thresholds, decoded = self
        if decoded is not None:
            return decoded
        if candidates is None:
            return task.decode(outputs, [placement], thresholds)[0]
        return task.decode_candidates([candidates], outputs, [placement], thresholds)[0]


class Predictor:
    """Any thread may call it. Only the run holds the executor's lock, and not the decoding."""

    def __init__(
        self,
        executor: Executor,
        infer: Optional[Callable[[Arrays], Arrays]] = None,
        keeps_outputs: bool = False,
    ) -> None:
        """`infer` runs a stateful model from its caller's state.

        With `keeps_outputs`, a dense head's output leaves the GPU whole, for `outputs_of`.
        """
        self._executor = executor
        self._infer = infer or (lambda inputs: executor.run(inputs)[0])
        self._task = executor.task
        self._usable = False
        image = executor.manifest.image
        self._fitter = Fitter(image) if image else None
        self._batch_sizes = self._find_batch_sizes()
        self._pipeline = self._open_pipeline(keeps_outputs)

    @property
    def largest_batch(self) -> int:
        """How many pictures one run takes. Rows that may depend on each other get the same one."""
        return self._batch_sizes[-1] if self._executor.manifest.rows_independent else 1

    @property
    def uses_kernels(self) -> bool:
        return self._pipeline is not None

    def read(self, picture: Any, options: FrameOptions) -> Frame:
        return read_picture(picture, options, self._require_usable().image)

    def predict(self, frames: Iterable[Frame], thresholds: Thresholds) -> List[Result]:
        """Frames are taken from `frames` one batch at a time."""
        self._require_usable()
        thresholds.validate()
        results: List[Result] = []
        batch: List[Frame] = []
        pixels, largest = 0, self.largest_batch
        for frame in frames:
            batch.append(frame)
            pixels += frame.width * frame.height
            if len(batch) == largest or pixels >= _PIXELS_IN_A_BATCH:
                results += self._predict_batch(batch, thresholds)
                batch, pixels = [], 0
        if batch:
            results += self._predict_batch(batch, thresholds)
        return results

    def frame_buffer(self, width: int, height: int, format: Optional[str]) -> np.ndarray:
        shape = frame_shape(format or self._require_usable().image.colors, width, height)
        if self._pipeline is None:
            return np.zeros(shape, np.uint8)
        with self._executor.lock:
            self._executor.require_open()
            return self._pipeline.frame_buffer(shape)

    def run_batch(
        self, frames: Sequence[Frame], thresholds: Sequence[Thresholds]
    ) -> Optional[List[RawResult]]:
        """One run for frames that each have their own thresholds, and are decoded apart.

        None if the outputs of several frames cannot be told apart.
        """
        fitter, task = self._require_usable(), self._task
        scores = [task.score_threshold(each) if task.score_layout else 0.0 for each in thresholds]
        least = min(scores)
        outputs, candidates = self._run(frames, least)
        parts = [outputs]
        if len(frames) > 1:
            size = self._size_for(frames)
            if any(array.shape[:1] != (size,) for array in outputs.values()):
                return None
            parts = [
                {name: array[index : index + 1] for name, array in outputs.items()}
                for index in range(len(frames))
            ]
        results = []
        for index, frame in enumerate(frames):
            own = candidates[index] if candidates else None
            if own and scores[index] > least:
                own = own.reaching(scores[index])
            placement = fitter.plan(frame).placement
            results.append(RawResult(task, parts[index], own, placement, thresholds[index]))
        return results

    def outputs_of(self, frame: Frame) -> Tuple[Arrays, Placement]:
        """The raw outputs, also of a model with no known task, and where the frame lay."""
        assert self._fitter
        return self._run([frame], threshold=0.0)[0], self._fitter.plan(frame).placement

    def warm_up(self) -> None:
        """Only the smallest batch, as real frames grow the buffers and so renew the graphs."""
        if self._pipeline is None:
            return
        frame = as_frame(np.zeros((2, 2), np.uint8), "gray")
        with self._executor.lock:
            self._executor.require_open()
            for _ in range(2):
                self._pipeline.run([frame], self._batch_sizes[0], threshold=1.0)

    def _predict_batch(self, frames: Sequence[Frame], thresholds: Thresholds) -> Sequence[Result]:
        assert self._fitter
        task = self._task
        threshold = task.score_threshold(thresholds) if task.score_layout else 0.0
        outputs, candidates = self._run(frames, threshold)
        placements = [self._fitter.plan(frame).placement for frame in frames]
        if candidates is None:
            return task.decode(outputs, placements, thresholds)
        return task.decode_candidates(candidates, outputs, placements, thresholds)

    def _run(
        self, frames: Sequence[Frame], threshold: float
    ) -> Tuple[Arrays, Optional[List[Candidates]]]:
        """The outputs, and each frame's candidates if the GPU has found them."""
        assert self._fitter
        executor, size = self._executor, self._size_for(frames)
        if self._pipeline is None:
            fitted = [self._fitter.fit(frame)[0] for frame in frames]
            batch = np.concatenate(fitted + fitted[-1:] * (size - len(frames)))
            return self._infer({self._fitter.image.name: batch}), None
        with executor.lock:
            executor.require_open()
            values, candidates = self._pipeline.run(frames, size, threshold)
            executor.compute(values, first_segment=1)
        return executor.outputs_in(values), candidates

    def _size_for(self, frames: Sequence[Frame]) -> int:
        return next(size for size in self._batch_sizes if size >= len(frames))

    def _require_usable(self) -> Fitter:
        if not self._usable:
            require_predictable(self._executor.manifest, self._task)
            self._usable = True
        assert self._fitter
        return self._fitter

    def _find_batch_sizes(self) -> List[int]:
        manifest, fitter = self._executor.manifest, self._fitter
        if fitter is None:
            return [1]
        ranges = [profile.shapes[fitter.image.name] for profile in manifest.profiles]
        sizes = batch_sizes(manifest) or sorted({allowed.min[0] for allowed in ranges})
        if manifest.rows_independent and self._executor.backend == "cpu":
            # The CPU prepares nothing for a size, and padding would cost it time.
            sizes = list(range(1, sizes[-1] + 1))
        fitting = [
            size
            for size in sizes
            if size > 0 and any(allowed.holds(fitter.input_shape(size)) for allowed in ranges)
        ]
        return (fitting if manifest.rows_independent else fitting[:1]) or [1]

    def _open_pipeline(self, keeps_outputs: bool) -> Optional[FramePipeline]:
        """The kernels serve a model whose first engine, and nothing else, reads the picture."""
        executor, fitter = self._executor, self._fitter
        if fitter is None or len(executor.manifest.inputs) > 1 or not executor.segments:
            return None
        first = executor.segments[0]
        reads = [[tensor.name for tensor in each.inputs] for each in executor.variant.segments]
        name = fitter.image.name
        if not isinstance(first, GpuSegment) or executor.manifest.states:
            return None
        if reads[0] != [name] or any(name in later for later in reads[1:]):
            return None
        kernels = checked_kernels()
        if kernels is None:
            return None
        layout = self._task.score_layout
        needs_all_outputs = keeps_outputs or len(executor.segments) > 1 or executor.manifest.nms
        if layout and not needs_all_outputs:
            values = {output.name: output.value for output in executor.manifest.outputs}
            return FramePipeline(
                first, kernels, fitter, layout._replace(output=values[layout.output])
            )
        return FramePipeline(first, kernels, fitter, None)


def require_predictable(manifest: Manifest, task: Task) -> None:
    if not manifest.image:
        raise InputError(
            f"{manifest.name} takes no pictures, as nothing says how to scale their pixels.",
            "Build it with a [preprocess] table or --preprocess, or give its tensors to `infer`.",
        )
    others = [tensor.name for tensor in manifest.inputs if tensor.name != manifest.image.name]
    if others:
        raise InputError(
            f"{manifest.name} also takes the inputs {others}, and `predict` gives only a picture.",
            "Give all its tensors to `infer`, or cut the model with --inputs or --outputs.",
        )
    task.require_results()


def read_picture(picture: Any, options: FrameOptions, image: ImageInput) -> Frame:
    """`picture` is an array, a tuple of planes, a path, a file's bytes or a Pillow image."""
    if isinstance(picture, (np.ndarray, tuple)):
        format = options.format or _usual_format(picture, image)
        return as_frame(picture, format, options.color_matrix, options.color_range)
    if isinstance(picture, (str, os.PathLike)):
        return image_files.read_frame(picture, os.fspath(picture), image)
    if isinstance(picture, (bytes, bytearray, memoryview)):
        return image_files.read_frame(picture, "The image", image)
    if hasattr(picture, "getbands"):
        return image_files.frame_of_picture(picture)
    return as_frame(picture, image.colors)  # which says what a frame is


def _usual_format(picture: Any, image: ImageInput) -> str:
    """A plain 2-D array could also be NV12, so only a grey model takes it for grey."""
    if isinstance(picture, np.ndarray) and image.shape[2] == 1 and picture.shape[2:] in ((), (1,)):
        return "gray"
    return image.colors
