"""The errors for what an ONNX file may hold and edgepack cannot build."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from edgepack.packager.graphs.cut_hints import how_to_cut
from edgepack.packager.graphs.edits import OPSET, inner_nodes, name_of
from edgepack.runner.base.errors import EdgepackError
from edgepack.runner.base.native_errors import plain_reason
from edgepack.runner.format.tensors import DTYPES

_UNOPTIMIZED = "Build the file from before ONNX Runtime optimized it."
_PLUGIN = (
    "is a TensorRT plugin, which only a GPU can run, so its answers cannot be checked",
    "Export the model without plugins.",
)
# By domain: why its ops are refused, and what to do other than cut the model.
_DOMAINS = {
    "": (f"has no form in ONNX opset {OPSET}", f"Export the model at opset {OPSET}."),
    "com.microsoft": ("is an op of ONNX Runtime that edgepack cannot translate", _UNOPTIMIZED),
    "com.microsoft.nchwc": (
        "has its weights laid out for the processor on which ONNX Runtime optimized the file",
        "Build the original file, or one optimized with ORT_ENABLE_EXTENDED.",
    ),
    "ai.onnx.ml": (
        "is an op for classical machine learning, which TensorRT does not have",
        "Serve the model with ONNX Runtime.",
    ),
    "ai.onnx.preview.training": ("is an op for training", "Export the model for inference."),
    "trt.plugins": _PLUGIN,
}
_CUSTOM = ("is a custom op, whose meaning the file does not hold", "Export it with standard ops.")
_CONTAINERS = {"sequence_type": "a sequence", "map_type": "a map", "optional_type": "optional"}


def invalid(cause: BaseException | str) -> EdgepackError:
    reason = cause if isinstance(cause, str) else plain_reason(cause)
    return EdgepackError(
        f"The file is not a valid ONNX model: {reason}.",
        "Export it again, or fix it until onnx.checker passes it.",
    )


def inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with the types and shapes that onnx can work out."""
    try:
        return onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError as error:
        raise invalid(error) from None


def unknown_ops(graph: ir.Graph, nodes: Sequence[ir.Node]) -> EdgepackError:
    first = nodes[0]
    why, hint = _why_unknown(first)
    others = dict.fromkeys(node.op_type for node in nodes if node.op_type != first.op_type)
    also = f" {', '.join(others)} cannot be built either." if others else ""
    return EdgepackError(
        f"{_subject(first)} cannot be built: it {why}.{also}", _or_cut(hint, graph, nodes)
    )


def unsupported_form(graph: ir.Graph, node: ir.Node, form: str) -> EdgepackError:
    hint = _UNOPTIMIZED if node.domain else f"Export the model at opset {OPSET}."
    return EdgepackError(f"{_subject(node)} cannot be built {form}.", _or_cut(hint, graph, [node]))


def require_numeric_ends(model: onnx.ModelProto) -> None:
    """The runner takes and gives numpy's arrays of numbers."""
    graph = model.graph
    if not all(value.type.WhichOneof("value") for value in graph.output):
        graph = inferred(model).graph
    for side, values in (("Input", graph.input), ("Output", graph.output)):
        for value in values:
            kind = _unfit_kind(value.type, must_be_known=side == "Input")
            if kind:
                raise EdgepackError(
                    f"{side} '{value.name}' is {kind}, and a bundle takes and gives only tensors "
                    "of booleans, integers of 8 to 64 bits, float16, float32 and float64.",
                    _way_to_numbers(graph, side, value.name),
                )


def dtype_of(tensor: onnx.TypeProto.Tensor) -> str:
    if tensor.elem_type == onnx.TensorProto.STRING:
        return "string"
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():  # of a later ONNX
        return f"number {tensor.elem_type}"
    return str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)


def _unfit_kind(kind: onnx.TypeProto, must_be_known: bool) -> str | None:
    field = kind.WhichOneof("value")
    if field not in (None, "tensor_type"):
        return _CONTAINERS.get(str(field), "not a dense tensor")
    if not kind.tensor_type.elem_type:
        return "of no stated type" if must_be_known else None
    dtype = dtype_of(kind.tensor_type)
    return None if dtype in DTYPES else f"of type {dtype}"


def _way_to_numbers(graph: onnx.GraphProto, side: str, name: str) -> str:
    for node in graph.node:
        if node.op_type == "ZipMap" and name in node.output:
            return (
                f"Leave out the ZipMap with --outputs {node.input[0]}, or export with skl2onnx's "
                "options={'zipmap': False}."
            )
    return f"Export the model with such an {side.lower()}, or cut it with --{side.lower()}s."


def _why_unknown(node: ir.Node) -> tuple[str, str]:
    is_plugin = node.op_type.endswith("_TRT") or node.op_type.startswith("TRT_")
    if is_plugin or "plugin_version" in node.attributes or node.domain.lower() == "trt":
        return _PLUGIN
    if not node.domain and not onnx.defs.has(node.op_type):
        return _CUSTOM
    return _DOMAINS.get(node.domain, _CUSTOM)


def _subject(node: ir.Node) -> str:
    op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"The op {op} that makes '{name_of(node.outputs[0])}'"


def _or_cut(hint: str, graph: ir.Graph, nodes: Sequence[ir.Node]) -> str:
    """A loop or a branch stands for the nodes inside it."""
    found = set(nodes)
    outer = [node for node in graph if not found.isdisjoint((node, *inner_nodes(node)))]
    cuts = how_to_cut(outer[0], outer[-1])
    return f"{hint} Or {cuts[0].lower()}{cuts[1:]}"
