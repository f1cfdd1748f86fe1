"""The conditions that targets/forms.toml names under `when`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edgepack.packager.graphs import control_flow_forms
from edgepack.packager.graphs.edits import (
    attribute,
    constant_of,
    dtype_name,
    first_input,
    operand,
    rank_of,
    size_of,
    static_shape,
)
from edgepack.packager.graphs.flow import COMPUTE_OPS
from edgepack.packager.graphs.indices import indexed_axes, is_never_negative

_INT32_MIN = np.iinfo(np.int32).min
# How many of the last axes each mode of Resize can change.
_RESIZABLE_AXES = {"linear": 3, "cubic": 2}
_PLAIN_ACTIVATIONS = {"Sigmoid", "Tanh", "Relu", "HardSigmoid"}


class Condition(NamedTuple):
    holds: Callable[[ir.Node], bool]
    # Ends the sentence "TensorRT does not take this op ...".
    otherwise: str


def _given(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def _pad_pairs(node: ir.Node) -> list[tuple[int, int]]:
    pads = attribute(node, "pads", [])
    return list(zip(pads, pads[len(pads) // 2 :], strict=False))


def _has_bias_for_each_column(gemm: ir.Node) -> bool:
    weights, bias = constant_of(gemm.inputs[1]), constant_of(operand(gemm, 2))
    if weights is None or bias is None or bias.ndim != 1:
        return True
    return bool(len(bias) == weights.shape[0 if attribute(gemm, "transB") else 1])


def _has_plain_equation(einsum: ir.Node) -> bool:
    terms = attribute(einsum, "equation").split("->")[0].replace(" ", "").split(",")
    sizes: dict[str, int] = {}
    for term, value in zip(terms, einsum.inputs, strict=True):
        if not re.fullmatch("[a-z]*", term) or len(set(term)) < len(term):
            return False
        for axis, letter in enumerate(term):
            size = size_of(value, axis)
            if size is not None and sizes.setdefault(letter, size) != size:
                return False
    return len(terms) <= 2


def _has_plain_activations(node: ir.Node) -> bool:
    """ONNX gives each alpha to the next activation that takes one; the parsers go by position."""
    names = list(attribute(node, "activations", []))
    count = max(len(attribute(node, name, [])) for name in ("activation_alpha", "activation_beta"))
    if attribute(node, "direction") == "bidirectional":
        half = len(names) // 2
        if count or names[:half] != names[half:]:
            return False
    return set(names) <= _PLAIN_ACTIVATIONS and set(names[:count]) <= {"HardSigmoid"}


def _searches_an_inner_axis(node: ir.Node) -> bool:
    axis = attribute(node, "axis", -1 if node.op_type == "TopK" else 0)
    rank = rank_of(first_input(node))
    return bool(axis >= -4 if axis < 0 else rank is not None and axis >= rank - 4)


def _slices_forward_or_reverses(node: ir.Node) -> bool:
    """TensorRT 7 loses the first element of any other slice that goes back to the start."""
    starts, ends, steps = (constant_of(operand(node, index)) for index in (1, 2, 4))
    if steps is None or (steps > 0).all():
        return True
    if starts is None or ends is None:
        return False
    reverses = (steps == -1) & (starts == -1) & (ends <= _INT32_MIN)
    return bool(((steps > 0) | reverses).all())


def _has_equal_or_given_parts(split: ir.Node) -> bool:
    length = size_of(first_input(split), attribute(split, "axis", 0))
    return operand(split, 1) is not None or length is None or length % len(split.outputs) == 0


def _fills_with_zeros(pad: ir.Node) -> bool:
    fill = constant_of(pad.inputs[2]) if operand(pad, 2) else np.zeros(1)
    return attribute(pad, "mode", "constant") == "constant" and fill is not None and not fill.any()


def _pads_the_last_two_of_four_axes(pad: ir.Node) -> bool:
    pads = constant_of(pad.inputs[1])
    return pads is not None and pads.size == 8 and not pads.reshape(2, 4)[:, :2].any()


def _has_no_negative_pads(pad: ir.Node) -> bool:
    """Computed pads become a slice's start and size, which may crop."""
    pads = constant_of(pad.inputs[1])
    return pads is None or bool((pads >= 0).all())


def _indexes_static_axes(gather: ir.Node) -> bool:
    axes = indexed_axes(gather)
    return axes is not None and all(size_of(gather.inputs[0], axis) is not None for axis in axes)


def _resizes_only_inner_axes(resize: ir.Node) -> bool:
    """Where sizes are computed this cannot be seen; TensorRT then refuses any other axis itself."""
    before, after = first_input(resize), resize.outputs[0]
    rank = rank_of(before) or 0
    outer_axes = range(rank - _RESIZABLE_AXES.get(attribute(resize, "mode"), rank))
    scales = constant_of(operand(resize, 2))
    if scales is not None and scales.size == rank:
        return all(scales[axis] == 1 for axis in outer_axes)
    pairs = [(size_of(before, axis), size_of(after, axis)) for axis in outer_axes]
    return all(old == new or None in (old, new) for old, new in pairs)


def _has_no_3d_strides(deconvolution: ir.Node) -> bool:
    strides = attribute(deconvolution, "strides", [])
    return len(strides) < 3 or set(strides) == {1}


def _reads_unshared_input(node: ir.Node) -> bool:
    """What is fused into a GridSample is computed only where it samples, even for other readers.

    Fusion ends at a convolution or a product.
    """
    values = [first_input(node)]
    while values:
        value = values.pop()
        producer = value.producer()
        if producer is None or constant_of(value) is not None:
            continue
        readers = [each for each in value.consumers() if each.op_type != "Shape"]
        if len(readers) > 1 or value.is_graph_output():
            return False
        if producer.op_type not in COMPUTE_OPS:
            values += [each for each in _given(producer) if dtype_name(each) != "int64"]
    return True


CONDITIONS = {
    "operands-of-one-type": Condition(
        lambda node: len(set(map(dtype_name, _given(node)))) == 1, "on operands of different types"
    ),
    "static-shapes": Condition(
        lambda node: None not in map(static_shape, _given(node)), "on dynamic shapes"
    ),
    "even-pads": Condition(
        lambda node: all(before == after for before, after in _pad_pairs(node)),
        "with pads that differ at the two ends of an axis",
    ),
    "nearly-even-pads": Condition(
        lambda node: all(after - before in (0, 1) for before, after in _pad_pairs(node)),
        "unless each pad at the end is the pad at the start, or one more",
    ),
    "no-vectors": Condition(
        lambda node: all((rank_of(value) or 0) >= 2 for value in node.inputs), "on a vector"
    ),
    "several-columns": Condition(
        lambda node: size_of(node.inputs[0], 1) != 1, "on a matrix of one column"
    ),
    "bias-for-each-column": Condition(_has_bias_for_each_column, "with one bias for all columns"),
    "plain-equation": Condition(
        _has_plain_equation,
        "with capital letters, an ellipsis, a diagonal, broadcasting or more than two operands",
    ),
    "plain-activations": Condition(_has_plain_activations, "with these activations"),
    "last-axis": Condition(
        lambda node: attribute(node, "axis", -1) in (-1, (rank_of(node.inputs[0]) or 0) - 1),
        "except along the last axis",
    ),
    "one-of-the-last-four-axes": Condition(
        _searches_an_inner_axis, "except along one of the last four axes"
    ),
    "forward-or-whole-reversal": Condition(
        _slices_forward_or_reverses, "with a negative step, except to reverse a whole axis"
    ),
    "equal-or-given-parts": Condition(_has_equal_or_given_parts, "with a shorter last part"),
    "zero-fill": Condition(_fills_with_zeros, "with anything but zeros"),
    "pads-on-the-last-two-of-four-axes": Condition(
        _pads_the_last_two_of_four_axes, "except by fixed amounts on the last two of four axes"
    ),
    "no-negative-pads": Condition(_has_no_negative_pads, "with negative pads"),
    "no-negative-indices": Condition(
        lambda node: is_never_negative(node.inputs[1]), "with indices that may be negative"
    ),
    "static-indexed-axes": Condition(
        _indexes_static_axes, "with indices that may be negative, on a dynamic axis"
    ),
    "only-inner-axes-resized": Condition(
        _resizes_only_inner_axes, "that interpolates along an outer axis"
    ),
    "no-3d-strides": Condition(_has_no_3d_strides, "with strides in three dimensions"),
    "unshared-input": Condition(
        _reads_unshared_input, "whose input is computed from a tensor that other nodes read too"
    ),
    "branches-of-one-shape": Condition(
        control_flow_forms.has_branches_of_one_shape, "whose branches give different shapes"
    ),
    "static-state": Condition(
        control_flow_forms.has_static_state, "whose state has no fixed shape"
    ),
    "stacks-a-fixed-number-of-rows": Condition(
        control_flow_forms.stacks_a_fixed_number_of_rows,
        "that stacks results over a dynamic number of iterations",
    ),
    "plain-scan": Condition(
        control_flow_forms.is_plain_scan, "without a state, on booleans or along a negative axis"
    ),
}
