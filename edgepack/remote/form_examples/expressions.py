"""Writes graphs as nested calls, such as op("Add", X, op("Neg", X)), and joins them in a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgepack.packager.graphs.edits import IR_VERSION, OPSET
from edgepack.runner.base.arrays import Arrays
from edgepack.runner.format.tensors import shape_text
from edgepack.runner.runtime.cpu import open_session


@dataclass(eq=False)
class Input:
    name: str
    array: np.ndarray
    # With this, the first axis is dynamic, from this size on.
    fewest: int | None = None

    def declaration(self) -> onnx.ValueInfoProto:
        shape = ["N", *self.array.shape[1:]] if self.fewest else self.array.shape
        dtype = helper.np_dtype_to_tensor_dtype(self.array.dtype)
        return helper.make_tensor_value_info(self.name, dtype, shape)


@dataclass(eq=False)
class Op:
    op_type: str
    inputs: tuple[Any, ...]
    outputs: int
    attributes: dict[str, Any]

    def describe(self) -> str:
        """Such as "Resize (mode=linear)". A body or a tensor is left out."""
        settings = [
            f"{name}={value}"
            for name, value in self.attributes.items()
            if isinstance(value, int | float | str | list)
        ]
        return f"{self.op_type} ({', '.join(settings)})" if settings else self.op_type


def op(op_type: str, *inputs: Any, **attributes: Any) -> Op:
    """An input is an Input, an Op (its first output), None, or what makes an array.

    The keyword `outputs` is no attribute, but says how many outputs the node has.
    """
    outputs = attributes.pop("outputs", 1)
    return Op(op_type, inputs, outputs, attributes)


class Example(NamedTuple):
    result: Op
    # From this release on, it is all in the engine. None if it never is.
    since: str | None = "7.1"
    # A condition that it does not meet. A release that has it under `only` needs the CPU.
    breaks: str | None = None


class JoinedModel:
    """One model with the outputs of several expressions. Nodes and outputs begin with their key."""

    def __init__(self, results: Mapping[str, Op]) -> None:
        writer = _GraphWriter()
        outputs = [name for key, result in results.items() for name in writer.add(key, result)]
        inputs = writer.inputs.values()
        graph = helper.make_graph(
            writer.nodes,
            "forms",
            [each.declaration() for each in inputs],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            writer.constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        # At the largest shapes and, if there are any others, at the smallest.
        self.calls: list[Arrays] = [{each.name: each.array for each in inputs}]
        if any(each.fewest for each in inputs):
            self.calls.append({each.name: each.array[: each.fewest] for each in inputs})
        session = open_session(self.model.SerializeToString(), optimize=False)
        self.answers: list[Arrays] = [
            dict(zip(outputs, session.run(None, call), strict=True)) for call in self.calls
        ]
        self._declare_outputs()

    def build_options(self) -> dict[str, Any]:
        """Keywords of `edgepack.build`."""
        shapes = [
            ",".join(f"{name}={shape_text(array.shape)}" for name, array in call.items())
            for call in self.calls
        ]
        samples = [{name: array[None] for name, array in call.items()} for call in self.calls]
        return {"precision": "fp32", "min_segment_size": 1, "shape": shapes, "check_data": samples}

    def _declare_outputs(self) -> None:
        for output in self.model.graph.output:
            first, last = self.answers[0][output.name], self.answers[-1][output.name]
            dtype = helper.np_dtype_to_tensor_dtype(first.dtype)
            sizes = [a if a == b else None for a, b in zip(first.shape, last.shape, strict=True)]
            output.type.CopyFrom(helper.make_tensor_type_proto(dtype, sizes))


class _GraphWriter:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[str, Input] = {}
        # For each key, the names of the outputs of the nodes that it has so far.
        self._written: dict[str, dict[Op, list[str]]] = {}

    def add(self, key: str, node: Op) -> list[str]:
        written = self._written.setdefault(key, {})
        if node not in written:
            inputs = [self._name(key, item) for item in node.inputs]
            name = f"{key}.{len(written)}"
            written[node] = [f"{name}.{index}" for index in range(node.outputs)]
            self.nodes.append(
                helper.make_node(node.op_type, inputs, written[node], name, **node.attributes)
            )
        return written[node]

    def _name(self, key: str, item: Any) -> str:
        if item is None:
            return ""
        if isinstance(item, Op):
            return self.add(key, item)[0]
        if isinstance(item, Input):
            self.inputs[item.name] = item
            return item.name
        array = np.asarray(item)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)
