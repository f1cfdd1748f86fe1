"""The steps toward the working opset that onnx's own tools make: converting up, and inlining."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx.inliner

from edgepack.packager.graphs.edits import OPSET
from edgepack.packager.importers.onnx_import.lowering.base import RUNTIME_DOMAIN
from edgepack.packager.importers.onnx_import.lowering.table import LOWERINGS
from edgepack.packager.importers.onnx_import.reading import opset_of
from edgepack.packager.importers.onnx_import.refusals import invalid
from edgepack.packager.importers.source_model import all_nodes
from edgepack.runner.base.errors import EdgepackError
from edgepack.runner.base.native_errors import plain_reason

# The working opset has these functions, but TensorRT reads few of them and all of their bodies.
# GroupNormalization also changed its meaning at opset 21.
_ALWAYS_INLINED = frozenset({
    "CenterCropPad", "GroupNormalization", "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss",
})  # fmt: skip
# A later opset gave these new attributes or defaults, which only their bodies can stand for.
_CHANGED_LATER = frozenset({"HammingWindow", "SpaceToDepth"})
_ONNX_ERRORS = (
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)


def require_known_opset(model: onnx.ModelProto) -> None:
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise EdgepackError(
            f"The model has ONNX opset {opset}, and onnx {onnx.__version__} knows what ops mean "
            f"only up to opset {newest}.",
            f"Run `pip install --upgrade onnx`, or export the model at opset {OPSET}.",
        )


def without_local_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    try:
        # Not onnx-ir's InlinePass, which refuses a function of another opset than the model's.
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except _ONNX_ERRORS as error:
        raise invalid(error) from None


def at_least_working_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """This may change `model`."""
    opset = opset_of(model)
    _move_runtime_ops_to_their_domain(model, opset)
    if opset >= OPSET:
        return model
    for node in all_nodes(model.graph):
        if node.op_type == "Resize":
            _replace_dropped_resize_mode(node)
    return converted(model, OPSET)


def converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(model, opset)
    except _ONNX_ERRORS as error:
        raise EdgepackError(
            f"The model cannot be brought from ONNX opset {opset_of(model)} to {opset}: "
            f"{plain_reason(error)}.",
            f"Export it at opset {OPSET}.",
        ) from None


def without_function_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces standard ops by the bodies that ONNX defines them with, which may have more."""
    ops = _ops_to_inline(model)
    while ops:
        try:
            typed = _with_types(model)
            _spell_defaults(typed, ops)
            model = onnx.inliner.inline_selected_functions(typed, ops, inline_schema_functions=True)
        except _ONNX_ERRORS as error:
            raise EdgepackError(
                f"{', '.join(op for _, op in ops)} cannot be written with simpler ops: "
                f"{plain_reason(error)}.",
                f"Export the model at opset {OPSET}.",
            ) from None
        before, ops = ops, _ops_to_inline(model)
        if ops == before:  # onnx has no body for these nodes, and they are refused later
            break
    return model


def is_function_op(op: str, domain: str, versions: Mapping[str, int]) -> bool:
    """Whether ONNX defines the op by other ops. `versions` has the opset of each domain."""
    if not onnx.defs.has(op, versions.get(domain, 0), domain):
        return False
    schema: Any = onnx.defs.get_schema(op, versions[domain], domain)  # its stub lacks members
    return bool(schema.has_function or schema.has_context_dependent_function)


def _with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """A body may depend on the types of its inputs, and the inliner does not look at weights."""
    typed = onnx.shape_inference.infer_shapes(model)
    known = {value.name for value in typed.graph.value_info}
    typed.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in typed.graph.initializer
        if tensor.name not in known
    )
    return typed


def _spell_defaults(model: onnx.ModelProto, ops: list[tuple[str, str]]) -> None:
    """Before onnx 1.24, the inliner gives a body no value for an attribute that is left out."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for node in all_nodes(model.graph):
        if (node.domain, node.op_type) in ops:
            schema = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)
            given = {attribute.name for attribute in node.attribute}
            defaults = [each.default_value for each in schema.attributes.values()]
            node.attribute.extend(each for each in defaults if each.type and each.name not in given)


def _ops_to_inline(model: onnx.ModelProto) -> list[tuple[str, str]]:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    nodes = all_nodes(model.graph)
    return sorted({(n.domain, n.op_type) for n in nodes if _is_to_inline(n, versions)})


def _is_to_inline(node: onnx.NodeProto, versions: Mapping[str, int]) -> bool:
    op, domain = node.op_type, node.domain
    if not is_function_op(op, domain, versions) or (domain, op) in LOWERINGS:
        return False
    if op in _ALWAYS_INLINED or not onnx.defs.has(op, OPSET):
        return True
    return op in _CHANGED_LATER and onnx.defs.get_schema(op, versions[""]).since_version > OPSET


def _replace_dropped_resize_mode(node: onnx.NodeProto) -> None:
    """Opset 13 dropped the mode that tf2onnx wrote until then. Its pixels lie half a pixel on."""
    found = {attribute.name: attribute for attribute in node.attribute}
    grid, rounding = found.get("coordinate_transformation_mode"), found.get("nearest_mode")
    if grid and rounding and (grid.s, rounding.s) == (b"tf_half_pixel_for_nn", b"floor"):
        grid.s, rounding.s = b"half_pixel", b"round_prefer_ceil"


def _move_runtime_ops_to_their_domain(model: onnx.ModelProto, opset: int) -> None:
    """ONNX Runtime has some ops of its own in the standard domain, where onnx refuses them."""
    for node in all_nodes(model.graph):
        is_unknown = not node.domain and not onnx.defs.has(node.op_type, opset)
        if is_unknown and (RUNTIME_DOMAIN, node.op_type) in LOWERINGS:
            node.domain = RUNTIME_DOMAIN
            if all(entry.domain != RUNTIME_DOMAIN for entry in model.opset_import):
                model.opset_import.add(domain=RUNTIME_DOMAIN, version=1)
