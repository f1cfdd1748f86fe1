"""tf2onnx wraps every convolution in two Transposes. Most of them can cancel."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgepack.packager.graphs.edits import (
    NodeInserter,
    attribute,
    bodies,
    constant_of,
    first_input,
    produced_by,
    rank_of,
    replace,
    static_shape,
)
from edgepack.packager.graphs.shapes import infer
from edgepack.packager.rewrite.base import GraphPass
from edgepack.packager.rewrite.transposed_axes import (
    ELEMENTWISE,
    PASSABLE,
    QUANTIZATION,
    REDUCTIONS,
    renumber_axes,
)

# TensorRT fuses these into the convolution before them, unless a Transpose is in between.
_FUSED = ELEMENTWISE | QUANTIZATION | {"Clip"}


class TransposeCancellation(GraphPass):
    """Moves Transposes down the graph until they meet and cancel.

    A Transpose moves only toward another one or a reduction, or past a convolution's activation. It
    must not pass an op where more operands would need a new Transpose than lose theirs.
    """

    def rewrite_graph(self, graph: ir.Graph) -> bool:
        modified = False
        worth_passing = _nodes_worth_passing(graph)
        for node in list(graph):
            for body in bodies(node):
                modified |= self.rewrite_graph(body)
            perms = [perm for value in node.inputs if (perm := _perm_of(value))]
            if not perms or node not in worth_passing:
                continue
            results = _move_past(node, perms[0])
            if results is not None:
                replace(node, *results)
                modified = True
        for node in list(graph):
            # TensorRT-RTX 1.4 computes x + Reshape(x) wrongly, and x + Transpose(x) rightly.
            if _moves_no_data(node) and len(first_input(node).uses()) == 1:
                shape = static_shape(node.outputs[0])
                replace(node, NodeInserter(node)("Reshape", first_input(node), shape))
                modified = True
        return modified


def _nodes_worth_passing(graph: ir.Graph) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in reversed(graph):
        leads_to_one = node.op_type in PASSABLE and not found.isdisjoint(node.successors())
        if leads_to_one or node.op_type == "Transpose" or node.op_type in REDUCTIONS:
            found.add(node)
    after_convolution: set[ir.Node] = set()
    for node in graph:
        if node.op_type == "Shape":  # it would keep alive a Transpose that nothing else reads
            found.add(node)
        elif _follows_convolution(node, after_convolution):
            after_convolution.add(node)
    return found | after_convolution


def _follows_convolution(node: ir.Node, earlier: set[ir.Node]) -> bool:
    if node.op_type == "Transpose":
        return produced_by(node.inputs[0], "Conv", "ConvTranspose") is not None
    computed = [value for value in node.inputs if value and constant_of(value) is None]
    return node.op_type in _FUSED and all(value.producer() in earlier for value in computed)


def _perm_of(value: ir.Value | None) -> list[int]:
    """The `perm` of the Transpose that gives `value`. Empty if there is none."""
    transpose = produced_by(value, "Transpose")
    return [] if transpose is None else list(attribute(transpose, "perm", []))


def _move_past(node: ir.Node, perm: list[int]) -> list[ir.Value] | None:
    """Compute the node on inputs that are not transposed, and transpose its results instead."""
    add, op = NodeInserter(node), node.op_type
    data = node.inputs if op in ELEMENTWISE or op == "Concat" else node.inputs[:1]
    if not _can_untranspose(data, perm):
        return None
    if op == "Transpose":
        second = attribute(node, "perm", range(len(perm))[::-1])
        return [_transposed(add, first_input(node), list(second))]
    if op == "Shape":
        axes = perm[attribute(node, "start", 0) : attribute(node, "end")]
        shape = _inferred(add, "Shape", _untransposed(add, first_input(node), perm))
        return [_inferred(add, "Gather", shape, np.array(axes, np.int64))]
    form = renumber_axes(node, perm)
    if form is None:
        return None
    sources = [value and _untransposed(add, value, perm) for value in data]
    moved = add.node(op, [*sources, *form.operands], form.attributes, len(node.outputs))
    infer(moved)
    return [_transposed(add, result, form.perm) for result in moved.outputs]


def _can_untranspose(values: Sequence[ir.Value | None], perm: list[int]) -> bool:
    """An operand of a higher or unknown rank could broadcast the result to more axes."""
    present = [value for value in values if value is not None]
    transposed = [value for value in present if _perm_of(value) == perm]
    ranks = {value: rank_of(value) for value in present if value not in transposed}
    if any(rank is None or rank > len(perm) for rank in ranks.values()):
        return False
    plain = [value for value, rank in ranks.items() if rank and constant_of(value) is None]
    return len(transposed) >= max(len(plain), 1)


def _untransposed(add: NodeInserter, value: ir.Value, perm: list[int]) -> ir.Value:
    """The value that `perm` turns into this one, after broadcasting it to the rank of `perm`."""
    transpose, array, rank = produced_by(value, "Transpose"), constant_of(value), rank_of(value)
    if transpose is not None and _perm_of(value) == perm:
        return first_input(transpose)
    if not rank:
        return value
    new_axes, inverse = list(range(len(perm) - rank)), np.argsort(perm).tolist()
    if array is not None:
        return add.constant(np.expand_dims(array, new_axes).transpose(inverse).copy())
    if new_axes:
        value = _inferred(add, "Unsqueeze", value, new_axes)
    return _transposed(add, value, inverse)


def _transposed(add: NodeInserter, value: ir.Value, perm: list[int]) -> ir.Value:
    earlier, earlier_perm = produced_by(value, "Transpose"), _perm_of(value)
    if earlier is not None and earlier_perm:
        value, perm = first_input(earlier), [earlier_perm[axis] for axis in perm]
    return value if perm == sorted(perm) else _inferred(add, "Transpose", value, perm=perm)


def _inferred(add: NodeInserter, op: str, *inputs: object, **attributes: object) -> ir.Value:
    node = add.node(op, inputs, attributes)
    infer(node)
    return node.outputs[0]


def _moves_no_data(node: ir.Node) -> bool:
    """Whether it is a Transpose that leaves all axes longer than 1 in their order."""
    perm, shape = _perm_of(node.outputs[0]), static_shape(node.outputs[0])
    if not perm or not shape or 0 in shape:
        return False
    long_axes = [axis for axis, size in zip(perm, shape, strict=True) if size > 1]
    return long_axes == sorted(long_axes)
