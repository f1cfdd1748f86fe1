"""TF32: products of FP32 tensors, whose operands are rounded to 10 bits of mantissa."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from edgepack.packager.graphs.edits import NodeInserter, name_of
from edgepack.packager.graphs.flow import COMPUTE_OPS
from edgepack.packager.precision.fp16 import is_float
from edgepack.packager.precision.plan import Plan

# Veltkamp's splitting, which drops the last 13 bits. Unlike a cast to FP16, it keeps the range.
_SPLITTER = 2.0**13 + 1


def products_in_fp32(nodes: Iterable[ir.Node], plan: Plan) -> frozenset[str]:
    products = {name_of(node) for node in nodes if node.op_type in COMPUTE_OPS}
    return frozenset(products - plan.fp16_nodes - plan.int8_nodes)


def round_to_tf32(graph: ir.Graph, names: Collection[str]) -> None:
    """Round the two factors of these nodes. Their sums and biases keep all bits."""
    for node in [node for node in graph if node.name in names]:
        add = NodeInserter(node)
        for index, factor in enumerate(node.inputs[:2]):
            if is_float(factor):
                scaled = add("Mul", factor, _SPLITTER)
                node.replace_input_with(index, add("Sub", scaled, add("Sub", scaled, factor)))
