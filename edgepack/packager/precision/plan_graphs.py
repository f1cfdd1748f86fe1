"""The graphs that a plan gives: one for the host's simulation, and those for the target."""

import dataclasses

import onnx_ir as ir

from edgepack.config.options import BuildOptions
from edgepack.config.targets import Target
from edgepack.packager.graphs.edits import name_of, reads, remove_unused
from edgepack.packager.graphs.segments import GraphSegment
from edgepack.packager.precision import fp16, int8, tf32
from edgepack.packager.precision.plan import Plan
from edgepack.runner.format.variants import BuilderOptions, Fp32Node


def is_strongly_typed(target: Target) -> bool:
    return not target.has("fp16-flag")


def fits_dla(segment: GraphSegment) -> bool:
    """The DLA takes only profiles whose smallest and largest shapes are the same."""
    return all(
        bounds.min == bounds.max
        for profile in segment.profiles
        for bounds in (*profile.shapes.values(), *profile.values.values())
    )


def simulated_graph(graph: ir.Graph, plan: Plan) -> ir.Graph:
    """A copy that computes in FP32, but rounds its values as the plan's precisions would."""
    copy = graph.clone()
    int8.insert_qdq(copy, plan, fold_weights=True)
    fp16.round_to_fp16(copy, plan.fp16_nodes - plan.int8_nodes)
    tf32.round_to_tf32(copy, plan.tf32_nodes)
    remove_unused(copy)
    return copy


def apply_plan(
    segment: GraphSegment, plan: Plan, target: Target, options: BuildOptions
) -> GraphSegment:
    """A copy of the segment, with the graph and builder options that its TensorRT takes."""
    graph = segment.graph.clone()
    if segment.backend != "tensorrt":
        return dataclasses.replace(segment, graph=graph)
    builder = _builder_options(segment, plan, target, options)
    cpu_graph = None
    if plan.precision == "int8" or (plan.precision == "fp16" and builder.strongly_typed):
        cpu_graph = graph.clone()
        int8.insert_qdq(cpu_graph, plan)
    if not plan.implicit:
        int8.insert_qdq(graph, plan)
    if builder.strongly_typed:
        fp16.cast_to_fp16(graph, plan.fp16_nodes - plan.int8_nodes)
    remove_unused(graph)
    return dataclasses.replace(segment, graph=graph, builder=builder, cpu_graph=cpu_graph)


def _builder_options(
    segment: GraphSegment, plan: Plan, target: Target, options: BuildOptions
) -> BuilderOptions:
    graph = segment.graph
    builder = BuilderOptions(
        plugins=options.plugin,
        strongly_typed=is_strongly_typed(target),
        scales=int8.cache_scales(graph, plan) if plan.implicit else None,
    )
    if builder.strongly_typed or plan.precision == "fp32":
        return builder
    # With the INT8 flag and no scale, TensorRT tries to calibrate, and fails.
    has_scales = builder.scales if plan.implicit else int8.quantized_reads(graph, plan)
    return builder._replace(
        # INT8 may use FP16 too, for the layers that have no INT8 kernel.
        flags=["FP16", "INT8"] if has_scales else ["FP16"],
        fp32_nodes=_fp32_nodes(graph, plan),
        dla=options.dla_core if options.dla and fits_dla(segment) else None,
    )


def _fp32_nodes(graph: ir.Graph, plan: Plan) -> list[Fp32Node]:
    may_be_lowered = plan.fp16_nodes | plan.int8_nodes
    if plan.implicit:
        # With a calibration cache, only a constraint keeps a layer with scaled tensors out of INT8.
        may_be_lowered = may_be_lowered.difference(plan.kept_higher)
    return [
        Fp32Node(name_of(node), list(map(name_of, reads(node))), list(map(name_of, node.outputs)))
        for node in graph
        if node.name not in may_be_lowered and any(map(fp16.is_float, node.outputs))
    ]
