"""Bounds the memory of pictures: files being decoded, their frames in a queue, and masks."""

import threading
from typing import Any

from ...format.pictures import ImageInput
from ...runtime.predictor import RawResult
from ...tasks import image_files
from ...tasks.frames import Frame
from ...tasks.results import Result
from . import limits

# How many masks a picture has shows only when they are made, so this stands for all of them.
_MASK_BYTES_PER_PIXEL = 4


class _Allowance:
    """Bytes that all models share. Whoever needs more than the limit gets them alone."""

    def __init__(self) -> None:
        self._taken = 0
        self._changed = threading.Condition()
        # Only one thread at a time waits for room, so that small files cannot starve a large one.
        self._first_in_line = threading.Lock()

    def take(self, size: int) -> None:
        with self._first_in_line, self._changed:
            while self._taken and self._taken + size > limits.DECODED_BYTES:
                self._changed.wait()
            self._taken += size

    def give_back(self, size: int) -> None:
        with self._changed:
            self._taken -= size
            self._changed.notify()


_allowance = _Allowance()


class FrameMemory:
    """One request's share of the allowance. It holds one frame or result at a time."""

    def __init__(self) -> None:
        self._held = 0

    def read(self, file: Any, image: ImageInput) -> Frame:
        """Wait for room, and decode the bytes of an image file."""
        self._keep(0)
        self._take(image_files.memory_to_read(file, image))
        frame = image_files.read_frame(file, "The image", image)
        self._keep(sum(plane.nbytes for plane in frame.planes))
        return frame

    def decode(self, raw: RawResult) -> Result:
        """The request's frame must have been dropped. Wait for room if the result has masks."""
        self._keep(0)
        if raw.gives_masks:
            width, height = raw.placement.size
            self._take(width * height * _MASK_BYTES_PER_PIXEL)
        return raw.decode()

    def __enter__(self) -> "FrameMemory":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._keep(0)

    def _take(self, size: int) -> None:
        _allowance.take(size)
        self._held = size

    def _keep(self, size: int) -> None:
        if size < self._held:
            _allowance.give_back(self._held - size)
            self._held = size
