"""Matrix products and transposed convolutions."""

import string
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgepack.packager.graphs.edits import (
    NodeInserter,
    attribute,
    constant_of,
    dtype_name,
    first_input,
    operand,
    rank_of,
    size_of,
    static_shape,
)
from edgepack.packager.rewrite.plain_forms.base import Rewrite, copy_of


def _gemm(add: NodeInserter, node: ir.Node) -> Sequence[ir.Value] | None:
    """Before 8.4, the parsers want a bias for each column, and a first operand as it is."""
    x = first_input(node)
    if attribute(node, "transA"):
        return copy_of(add, node, {0: add("Transpose", x, perm=[1, 0])}, transA=None)
    columns = size_of(node.inputs[1], 0 if attribute(node, "transB") else 1) or 1
    if operand(node, 2) is None:
        return copy_of(add, node, {2: np.zeros(columns, dtype_name(x))})
    bias = constant_of(node.inputs[2])
    if bias is not None and bias.size == 1 < columns:
        return copy_of(add, node, {2: np.full(columns, bias.item(), bias.dtype)})
    return None


def _einsum_in_small_letters(add: NodeInserter, node: ir.Node) -> Sequence[ir.Value] | None:
    equation = attribute(node, "equation")
    letters = sorted(set(filter(str.isalpha, equation)))
    if equation == equation.lower() or len(letters) > len(string.ascii_lowercase):
        return None
    # They keep their order, by which an equation without "->" arranges its result.
    renaming = str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False)))
    return copy_of(add, node, equation=equation.translate(renaming))


def _deconvolution_by_pads(add: NodeInserter, node: ir.Node) -> Sequence[ir.Value] | None:
    """Replaces output_shape, or a SAME auto_pad, with the pads that give that shape."""
    wanted, weights = attribute(node, "output_shape"), static_shape(node.inputs[1])
    sizes, is_same = _spatial_sizes(node), attribute(node, "auto_pad", "").startswith("SAME")
    if not (wanted or is_same) or weights is None or sizes is None:
        return None
    kernel = np.array(weights[2:])
    strides, dilations = (np.array(attribute(node, name, 1)) for name in ("strides", "dilations"))
    wanted = wanted or strides * sizes
    whole = strides * (np.array(sizes) - 1) + (kernel - 1) * dilations + 1
    totals = whole + attribute(node, "output_padding", 0) - wanted[-len(kernel) :]
    if (totals < 0).any():
        return None
    smaller, larger = (totals // 2).tolist(), (totals - totals // 2).tolist()
    pads = smaller + larger if attribute(node, "auto_pad") == "SAME_UPPER" else larger + smaller
    return copy_of(add, node, pads=pads, output_shape=None, auto_pad=None)


def _deconvolution_without_strides(add: NodeInserter, node: ir.Node) -> Sequence[ir.Value] | None:
    """A stride is the same as zeros after each element of the input, and more pads at the end."""
    x, sizes, strides = first_input(node), _spatial_sizes(node), attribute(node, "strides", [])
    has_pads = attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
    if not has_pads or attribute(node, "output_shape") or sizes is None:
        return None
    pads, zeros = attribute(node, "pads", [0] * 6), np.array(strides) - 1
    ends = pads[3:] + zeros - attribute(node, "output_padding", 0)
    if (ends < 0).any():
        return None
    (depth, height, width), after = sizes, [0, 0, 0, zeros[0], 0, zeros[1], 0, zeros[2]]
    spread = add("Pad", add("Reshape", x, [0, 0, depth, 1, height, 1, width, 1]), [0] * 8 + after)
    return copy_of(
        add,
        node,
        {0: add("Reshape", spread, [0, 0, *np.multiply(sizes, strides)])},
        pads=[*pads[:3], *ends.tolist()],
        strides=None,
        output_padding=None,
        auto_pad=None,
    )


def _spatial_sizes(node: ir.Node) -> list[int] | None:
    """Those of its input, unless one is dynamic."""
    x = first_input(node)
    sizes = [size_of(x, axis) for axis in range(2, rank_of(x) or 0)]
    return [size for size in sizes if size] if sizes and all(sizes) else None


REWRITES: dict[str, Rewrite] = {
    "Gemm": _gemm,
    "Einsum": _einsum_in_small_letters,
    "ConvTranspose": _deconvolution_by_pads,
}
# By a condition of a release's `only`, the rewrite for the nodes that do not meet it.
WORKAROUNDS: dict[str, Rewrite] = {"no-3d-strides": _deconvolution_without_strides}
