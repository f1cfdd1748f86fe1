"""Brings frames to the GPU, and describes them to the kernel `fit`.

The staging buffer holds the structs of kernels.cu: a header of one Input and a Slot for each
picture of the batch, and then each frame's Plan and pixels. The kernel reads sizes and formats from
there, so one CUDA graph serves frames of any size.
"""

import struct
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from ...tasks.fitting import FitPlan, Fitter
from ...tasks.frames import FORMATS, Frame, YuvMatrix
from .frame_buffers import FrameBuffers
from .kernels import Kernels
from .memory import GpuResources, TensorBuffer
from .staged_plane import StagedPlane

_ALIGNMENT = 256
_BYTE = np.dtype(np.uint8)
_SLOT = struct.Struct("<QQ")
_REMEMBERED_LAYOUTS = 64


class _Layout:
    """How frames of one format and size lie in the staging buffer. It is compared by identity."""

    def __init__(self, plan: np.ndarray, planes: List[StagedPlane], size: int) -> None:
        self.plan = plan
        self.planes = planes
        self.size = size


class FrameStaging:
    """Every method needs the CUDA context, and a stream that has finished with the last frames."""

    def __init__(self, resources: GpuResources, kernels: Kernels, fitter: Fitter) -> None:
        self.frame_buffers = FrameBuffers(resources.cuda)
        self._resources = resources
        self._kernels = kernels
        self._fitter = fitter
        self._buffer = TensorBuffer(resources)
        self._input_struct = b""
        self._layouts: Dict[Tuple[Any, ...], _Layout] = {}
        # What the buffer holds: its generation, and each plan by its start.
        self._plans: Tuple[int, Dict[int, _Layout]] = (-1, {})

    def set_dtype(self, dtype: np.dtype) -> None:
        """What the engine reads, which may be wider than the model's own input."""
        self._input_struct = _input_struct(self._fitter, dtype)

    def stage(self, frames: Sequence[Frame], batch: int) -> None:
        """Start the frames' way to the GPU, which may read them until the stream has finished.

        The rest of the batch repeats the last frame.
        """
        in_place = [self._address_in_place(frame) for frame in frames]
        layouts = [self._layout(frame, addresses) for frame, addresses in zip(frames, in_place)]
        starts, end = _arranged(layouts, _aligned(len(self._input_struct) + batch * _SLOT.size))
        # Growing makes every CUDA graph of the model stale, so it happens in few steps.
        self._buffer.reserve(1 << (end - 1).bit_length())
        self._write_plans(dict(zip(starts, layouts)))
        self._write_header(batch, starts, in_place)
        for frame, layout, start in zip(frames, layouts, starts):
            for pixels, plane in zip(frame.planes, layout.planes):
                plane.send(pixels, self._buffer, start, self._resources)

    def enqueue_fit(self, to: int, batch: int) -> None:
        width, height = self._fitter.image.size
        image = self._buffer.address
        slots = image + len(self._input_struct)
        self._buffer.upload(self._header(batch), self._resources.stream)
        self._kernels.fit(self._resources.stream, image, slots, to, batch, width * height)

    def close(self) -> None:
        self._buffer.release()

    def _address_in_place(self, frame: Frame) -> Optional[List[int]]:
        # This pins a client's block, from which a copy is then faster too.
        addresses = self.frame_buffers.device_addresses(frame)
        # `antialias` reads each pixel several times, which is slow across PCIe.
        reads_once = self._fitter.filter != "antialias" and not self._resources.cuda.gpu.integrated
        return addresses if self._resources.maps_memory or reads_once else None

    def _write_plans(self, by_start: Dict[int, _Layout]) -> None:
        # Not by the buffer's address, which a new buffer may get again.
        plans = self._resources.generation, by_start
        if plans == self._plans:
            return
        self._plans = (-1, {})  # in case an upload fails
        for start, layout in by_start.items():
            memory = self._buffer.view((start + len(layout.plan),), _BYTE)[start:]
            memory[...] = layout.plan
            self._buffer.upload(memory, self._resources.stream, start)
        self._plans = plans

    def _write_header(
        self, batch: int, starts: List[int], in_place: List[Optional[List[int]]]
    ) -> None:
        """The graph uploads it. A call to CUDA or a copy by numpy would give the GIL away."""
        slots = []
        for start, addresses in zip(starts, in_place):
            plan = self._buffer.address + start
            slots.append(_SLOT.pack(plan, addresses[0] if addresses else plan))
        slots += slots[-1:] * (batch - len(slots))
        self._header(batch).data[:] = self._input_struct + b"".join(slots)

    def _header(self, batch: int) -> np.ndarray:
        return self._buffer.view((len(self._input_struct) + batch * _SLOT.size,), _BYTE)

    def _layout(self, frame: Frame, addresses: Optional[List[int]]) -> _Layout:
        places = None
        if addresses:
            places = tuple(
                (address - addresses[0], plane.strides[0])
                for address, plane in zip(addresses, frame.planes)
            )
        key = frame.format, frame.picture_size, frame.reduction, frame.yuv, places
        layout = self._layouts.get(key)
        if layout is None:
            if len(self._layouts) >= _REMEMBERED_LAYOUTS:
                self._layouts.clear()
            plan = self._fitter.plan(frame)
            layout = _in_place(frame, plan, places) if places else _copied(frame, plan)
            self._layouts[key] = layout
        return layout


def _arranged(layouts: List[_Layout], end: int) -> Tuple[List[int], int]:
    """Where each frame starts, and where all end. Like frames that stay in place share a plan."""
    starts = []
    shared: Dict[_Layout, int] = {}
    for layout in layouts:
        start = end if layout.planes else shared.setdefault(layout, end)
        starts.append(start)
        end = max(end, start + layout.size)
    return starts, end


def _in_place(frame: Frame, plan: FitPlan, places: Sequence[Tuple[int, int]]) -> _Layout:
    rows = plan.rows.indices
    described = _plan_struct(frame, plan, places, rows, rows >> 1)
    return _Layout(described, [], _aligned(len(described)))


def _copied(frame: Frame, plan: FitPlan) -> _Layout:
    rows = plan.rows.indices
    start = _aligned(len(_plan_struct(frame, plan, [(0, 0)] * 3, rows, rows)))
    staged, renumbered = [], []
    for index, pixels in enumerate(frame.planes):
        read = rows >> 1 if index else rows
        plane = StagedPlane(start, len(pixels), pixels.shape[1], read)
        staged.append(plane)
        renumbered.append(plane.renumbered(read))
        start += _aligned(plane.size)
    places = [(plane.start, plane.width) for plane in staged]
    return _Layout(_plan_struct(frame, plan, places, renumbered[0], renumbered[-1]), staged, start)


def _plan_struct(
    frame: Frame,
    plan: FitPlan,
    places: Sequence[Tuple[int, int]],
    rows: np.ndarray,
    chroma_rows: np.ndarray,
) -> np.ndarray:
    """`places` has the start and the stride of each plane."""
    parts = []
    for plane, offset, step, shift in FORMATS[frame.format].components:
        start, stride = places[plane]
        parts.append(struct.pack("<q4i", start + offset, stride, step, shift, plane > 0))
    (width, column_taps), (height, row_taps) = plan.columns.indices.shape, rows.shape
    matrix = frame.yuv or YuvMatrix(0, 0, 0, 0, 0, 0)
    parts.append(struct.pack("<7i", frame.yuv is not None, *matrix))
    parts.append(struct.pack("<7i", plan.left, plan.top, width, height, column_taps, row_taps, 0))
    for table in (plan.columns, (rows, chroma_rows, plan.rows.weights)):
        parts.append(np.stack(table, axis=-1).astype("<i4").tobytes())
    return np.frombuffer(b"".join(parts), np.uint8)


def _input_struct(fitter: Fitter, dtype: np.dtype) -> bytes:
    image = fitter.image
    height, width, channels = image.shape
    pixel_step, channel_step = (1, width * height) if image.layout == "nchw" else (channels, 1)
    head = struct.pack(
        "<10i", width, height, channels, pixel_step, channel_step, dtype.itemsize,
        image.colors == "bgr", image.padding, fitter.filter == "linear", 0,
    )  # fmt: skip
    levels = fitter.levels.astype(dtype).view(f"<u{dtype.itemsize}").astype("<u8")
    return head + levels.tobytes()


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
