"""Finds a dense detector's candidates on the GPU, so that its large output can stay there."""

import struct
from typing import List, Optional, Sequence

import numpy as np

from ...tasks.candidates import Candidates, ScoreLayout
from .kernels import Kernels
from .memory import GpuResources, TensorBuffer

_FLOAT = np.dtype(np.float32)
_NOT_CHOSEN = np.float32(-np.inf)
_SCORES = struct.Struct("<f7i")


class CandidateSearch:
    """Every method needs the CUDA context."""

    def __init__(self, resources: GpuResources, kernels: Kernels, layout: ScoreLayout) -> None:
        self.output = layout.output
        self._resources = resources
        self._kernels = kernels
        self._layout = layout
        self._settings = TensorBuffer(resources)
        # The kernel writes few rows, and straight into the CPU's memory.
        self._best_buffer = TensorBuffer(resources, mapped=True)
        self._rows_buffer = TensorBuffer(resources, mapped=True)
        self._prepared_for: Optional[object] = None
        self._best = self._rows = np.zeros((0, 0), _FLOAT)

    def prepare(self, shape: Sequence[int], threshold: float) -> None:
        """`shape` is the output's. Its buffers may grow."""
        if self._prepared_for == (shape, threshold):
            return
        self._prepared_for = None  # in case a buffer cannot grow
        layout = self._layout
        if layout.anchors_last:
            batch, columns, anchors = shape
            steps = 1, anchors
        else:
            batch, anchors, columns = shape
            steps = columns, 1
        objectness = -1 if layout.objectness is None else layout.objectness
        settings = self._settings.view((_SCORES.size,), np.dtype(np.uint8))
        _SCORES.pack_into(
            settings.data, 0, threshold, anchors, columns, *steps,
            layout.first_class, layout.class_count, objectness,
        )  # fmt: skip
        self._settings.upload(settings, self._resources.stream)
        row_length = columns - layout.class_count + 1
        self._best = self._best_buffer.view((batch, anchors), _FLOAT)
        self._rows = self._rows_buffer.view((batch, anchors, row_length), _FLOAT)
        self._prepared_for = shape, threshold

    def enqueue(self, output: int) -> None:
        batch, anchors = self._best.shape
        self._kernels.best_class(
            self._resources.stream, self._settings.address, output,
            self._best_buffer.address, self._rows_buffer.address, batch, anchors,
        )  # fmt: skip

    def results(self, count: int) -> List[Candidates]:
        """Those of the first `count` pictures, once the stream has finished."""
        # All pictures at once, since each call to numpy may hand the GIL to another thread.
        best, length = self._best[:count].reshape(-1), self._best.shape[1]
        # The kernel gives each anchor that it has not chosen the score minus infinity.
        (chosen,) = (best != _NOT_CHOSEN).nonzero()
        rows = self._rows.reshape(-1, self._rows.shape[-1]).take(chosen, axis=0)
        whole = Candidates(
            chosen % length, best.take(chosen), rows[:, 0].astype(np.intp), rows[:, 1:]
        )
        if count == 1:
            return [whole]
        ends = chosen.searchsorted(np.arange(count + 1) * length).tolist()
        return [
            Candidates._make([member[start:end] for member in whole])
            for start, end in zip(ends, ends[1:])
        ]

    def close(self) -> None:
        self._best = self._rows = np.zeros((0, 0), _FLOAT)
        for buffer in (self._settings, self._best_buffer, self._rows_buffer):
            buffer.release()
