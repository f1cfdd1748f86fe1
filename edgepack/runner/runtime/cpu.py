"""Runs a segment in ONNX Runtime."""

import os
import re
from typing import Any, Optional

import numpy as np

from ..base.arrays import Arrays, cast_exactly
from ..base.errors import EdgepackError, InputError, OutOfMemoryError, PlatformError
from ..base.native_errors import plain_reason
from ..base.version import version_tuple
from ..format.variants import Segment

# ONNX Runtime has no exception class for it.
_OUT_OF_MEMORY = re.compile(r"bad.alloc|Failed to allocate memory", re.IGNORECASE)
# Up to 1.30 at least, it folds a Pad's zeros into a MaxPool, which then ignores them, and makes
# pools whose pads are too wide to load.
_FAULTY_OPTIMIZERS = ["Pad_Fusion"]


class GraphInputError(InputError):
    """The inputs have the right shapes and dtypes, but the graph fails on them."""


class CpuSegment:
    def __init__(self, graph: bytes, segment: Segment) -> None:
        self._session = open_session(graph)
        self._inputs = [(tensor.name, np.dtype(tensor.dtype)) for tensor in segment.inputs]
        self._outputs = [tensor.name for tensor in segment.outputs]
        self._first_inputs: Optional[Arrays] = None

    def run(self, values: Arrays) -> Arrays:
        inputs = {name: cast_exactly(name, values[name], dtype) for name, dtype in self._inputs}
        try:
            outputs = self._session.run(self._outputs, inputs)
        except Exception as error:
            raise self._explain(error) from error
        if self._first_inputs is None:
            self._first_inputs = {name: array.copy() for name, array in inputs.items()}
        return dict(zip(self._outputs, outputs))

    def close(self) -> None:
        self._session = self._first_inputs = None

    def _explain(self, error: Exception) -> EdgepackError:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            return OutOfMemoryError(
                "ONNX Runtime ran out of memory.", "Close other programs, or add swap."
            )
        reason = plain_reason(error)
        if self._still_works():
            return GraphInputError(
                f"The model cannot run on this input: {reason}.",
                "Check the values that it uses as indices or sizes.",
            )
        return EdgepackError(f"ONNX Runtime failed: {reason}.", "Load the model again.")

    def _still_works(self) -> bool:
        """ONNX Runtime reports a bad index or shape as it does its own faults, so this asks it."""
        if self._first_inputs is None:
            return False
        try:
            self._session.run(self._outputs, self._first_inputs)
        except Exception:
            return False
        return True


def open_session(
    graph: bytes, optimize: bool = True, threads: int = 0, profile_prefix: str = ""
) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    # Left to itself it pins a thread to every core, and aborts if a power mode has some offline.
    options.intra_op_num_threads = threads or _usable_cores()
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its integer kernels round differently from TensorRT's, and saturate on some processors.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = 4
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, profile_prefix
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=_FAULTY_OPTIMIZERS
        )
    except Exception as error:
        raise PlatformError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the graph: {plain_reason(error)}.",
            "Install a newer onnxruntime, or build the bundle for this machine's JetPack.",
        ) from error


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def import_onnxruntime() -> Any:
    hint = "Run `edgepack provision` for this device, or install onnxruntime and numpy 1.17+."
    if version_tuple(np.__version__) < (1, 16, 6):
        raise PlatformError(f"ONNX Runtime crashes on this Python's numpy {np.__version__}.", hint)
    try:
        import onnxruntime
    except ImportError as error:
        raise PlatformError(f"Running on the CPU needs ONNX Runtime: {error}.", hint) from error
    return onnxruntime
