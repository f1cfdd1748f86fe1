"""From an imported model to a bundle, in a child process: the stages in order."""

import dataclasses
from pathlib import Path

import onnx_ir as ir

from edgepack.config.options import BuildOptions
from edgepack.config.targets import Target
from edgepack.evaluate.empty_checks import refuse_empty_check, warn_of_weak_check
from edgepack.evaluate.interpretation import Interpretation
from edgepack.evaluate.metrics.catalog import LabelledMetric, agreement_metric, labelled_metric
from edgepack.evaluate.reference import Reference
from edgepack.evaluate.tolerances import BY_PRECISION, CONVERSION, QUANTIZED_CONVERSION, Strictness
from edgepack.packager.branch_coverage import warn_of_untaken_branches
from edgepack.packager.bundle.report import render_report
from edgepack.packager.bundle.writer import BundleContents, GraphVariant, write_bundle
from edgepack.packager.graphs.edits import nodes_of
from edgepack.packager.graphs.flow import Dependence
from edgepack.packager.graphs.output_grids import real_values, steps_of
from edgepack.packager.graphs.segments import PartitionedModel
from edgepack.packager.graphs.session import Session
from edgepack.packager.importers.imported_model import ImportedModel
from edgepack.packager.partition.stage import partition
from edgepack.packager.precision.data_scorer import DataScorer, ScoredData
from edgepack.packager.precision.plan import FP32, Plan
from edgepack.packager.precision.plan_graphs import apply_plan
from edgepack.packager.precision.rounding import remove_rounding
from edgepack.packager.precision.scorer import Scorer
from edgepack.packager.precision.stage import PrecisionSelector
from edgepack.packager.precision.tf32 import products_in_fp32
from edgepack.packager.precision.trained_scales import TrainedScales
from edgepack.packager.rewrite.stage import rewrite
from edgepack.packager.row_independence import rows_are_independent
from edgepack.packager.tasks.stage import interpret
from edgepack.runner.base.arrays import Arrays
from edgepack.runner.base.errors import EdgepackError
from edgepack.runner.base.log import log
from edgepack.runner.format.bundle import Bundle
from edgepack.runner.format.manifest import Guard, Output
from edgepack.runner.format.nms import Nms
from edgepack.runner.format.origin import Origin
from edgepack.runner.format.pictures import ImageInput
from edgepack.runner.format.tensors import DYNAMIC, Tensor
from edgepack.runner.runtime.executor import load_variant
from edgepack.runner.tasks.heads.named import KEYPOINTS, MASKS
from edgepack.runner.tasks.model_nms.outputs import with_nms_outputs
from edgepack.samples.datasets import open_data
from edgepack.samples.model_inputs import ModelInput
from edgepack.samples.profiles import accepted_shape
from edgepack.samples.sources import Source


def compile_bundle(
    imported: ImportedModel,
    target: Target,
    options: BuildOptions,
    origin: Origin,
    bundle: Path,
    report: Path,
) -> None:
    contents = _Build(imported, target, options).run()
    log.info("Writing the bundle")
    write_bundle(bundle, contents, target, options, origin)
    log.info("Verifying the bundle")
    with Bundle(bundle) as written:
        _verify_segments(written)
        report.write_text(render_report(written.manifest), encoding="utf-8")


class _Build:
    def __init__(self, imported: ImportedModel, target: Target, options: BuildOptions) -> None:
        self._imported = imported
        self._facts = facts = imported.facts
        self._target = target
        self._options = options
        self._interpretation = interpret(
            options,
            facts.image,
            facts.metadata,
            imported.sample_inputs[0],
            imported.sample_outputs,
            facts.graph.detection,
        )
        self._task = self._interpretation.task()
        self._steps = steps_of(facts.graph.output_grids, imported.sample_outputs[0])
        self._reference = self._reference_to(imported.sample_outputs)
        self._inputs = [self._built_input(tensor) for tensor in facts.inputs]
        self._nms: Nms | None = None

    def run(self) -> BundleContents:
        imported, facts, target, options = self._imported, self._facts, self._target, self._options
        log.info("Rewriting the graph for %s", target.label)
        graph, guards, self._nms = rewrite(
            imported.graph_file, self._inputs, facts.arithmetic, target, options
        )

        log.info("Comparing with %s's outputs", facts.framework)
        converted = self._run_converted(graph, guards)
        is_quantized = any(nodes_of(graph, "DequantizeLinear"))
        if is_quantized:
            self._require_match_but_for_rounding(graph, guards, converted)
        else:
            self._reference.require_match(converted, CONVERSION)
        self._require_telling_samples(graph)

        log.info("Partitioning")
        trained = TrainedScales({}, {})
        if is_quantized and target.library:
            trained = remove_rounding(graph)
        samples = imported.sample_inputs
        model = partition(graph, facts.profiles, imported.states, samples, target, options)
        model = dataclasses.replace(model, nms=self._nms)

        scorer, interpretation = self._scorer(model, converted[0])
        selector = PrecisionSelector(scorer, trained, target, options)
        plans = selector.select()
        variants = [
            self._variant(plan, scorer, converted, is_quantized, is_preferred=plan is plans[0])
            for plan in plans
        ]
        warn_of_weak_check(self._reference, variants[0].comparisons)

        can_batch = not (model.states or guards or model.constants or facts.profiles[0].values)
        return BundleContents(
            inputs=self._inputs,
            outputs=self._outputs(model),
            profiles=facts.profiles,
            states=model.states,
            constants=model.constants,
            guards=guards,
            rows_independent=can_batch and rows_are_independent(model.whole, self._inputs, samples),
            variants=variants,
            samples=list(zip(samples, imported.sample_outputs, strict=True)),
            accuracy=selector.accuracy(),
            interpretation=interpretation,
            nms=model.nms,
        )

    def _reference_to(self, answers: list[Arrays]) -> Reference:
        return Reference(answers, self._task, self._facts.framework, self._steps)

    def _built_input(self, tensor: ModelInput) -> Tensor:
        """A dimension that no profile varies becomes static, which lets far more be folded."""
        shape = accepted_shape(self._facts.profiles, tensor.name)
        if self._options.on_demand_engines:
            shape = tensor.shape or [DYNAMIC] * len(shape)
        return Tensor(tensor.name, tensor.dtype, shape)

    def _outputs(self, model: PartitionedModel) -> list[Output]:
        example = self._imported.sample_outputs[0]
        shapes = dict(model.output_shapes)
        if model.nms:
            shapes.update({output.value: output.shape for output in model.nms.outputs})
        return [
            Output(name, example[name].dtype.name, shapes[value], value)
            for name, value in self._facts.graph.outputs.items()
        ]

    def _run_converted(self, graph: ir.Graph, guards: list[Guard]) -> list[Arrays]:
        """The rewritten graph's outputs on the check samples."""
        runs = list(Session(graph, self._imported.states).run(self._imported.sample_inputs))
        for guard in guards:
            if not all(run[guard.output].all() for run in runs):
                message = guard.message.replace("This input", "A check sample")
                raise EdgepackError(message, guard.hint)
        runs = [with_nms_outputs(run, self._nms) for run in runs]
        names = self._facts.graph.outputs
        return [{name: run[value] for name, value in names.items()} for run in runs]

    def _require_match_but_for_rounding(
        self, graph: ir.Graph, guards: list[Guard], converted: list[Arrays]
    ) -> None:
        """Where a model rounds to 8 bits, the last bit of a float moves a value a whole step.

        So two right implementations differ about as much as one does with and without rounding. A
        wrong conversion is wrong both ways, and so does not widen its own tolerance.
        """
        smooth = graph.clone()
        remove_rounding(smooth)
        unrounded = self._run_converted(smooth, guards)
        rounded = self._reference_to(converted)
        comparisons = rounded.comparisons(unrounded, QUANTIZED_CONVERSION)
        self._reference.require_within(comparisons, converted)
        effect = rounded.error(unrounded)
        if self._target.library and effect > CONVERSION.tolerance:
            log.warning(
                "The model is quantized, and engines do not round as it does. On the check "
                "samples, its own rounding moves its outputs by up to %.1f%% of their range.",
                100 * effect,
            )

    def _require_telling_samples(self, graph: ir.Graph) -> None:
        """No samples could do better for a model whose answer follows from shapes alone."""
        if not Dependence(graph).on_data.isdisjoint(graph.outputs):
            refuse_empty_check(self._reference, bool(self._options.check_data))
        warn_of_untaken_branches(graph, self._imported.states, self._imported.sample_inputs)

    def _variant(
        self,
        plan: Plan,
        scorer: Scorer,
        converted: list[Arrays],
        is_quantized: bool,
        is_preferred: bool,
    ) -> GraphVariant:
        def simulate(plan: Plan) -> list[Arrays]:
            is_unchanged = plan is FP32 and not is_quantized
            return converted if is_unchanged else scorer.on_check_samples(plan)

        strictness = BY_PRECISION["int8" if is_quantized else plan.precision]
        products = products_in_fp32(scorer.model.engine_nodes(), plan)
        has_tf32 = products and self._target.has("always-tf32")
        simulated = simulate(dataclasses.replace(plan, tf32_nodes=products) if has_tf32 else plan)
        if has_tf32 and is_preferred:
            self._warn_of_tf32(self._reference_to(simulate(plan)).error(simulated), strictness)
        segments = [
            apply_plan(segment, plan, self._target, self._options)
            for segment in scorer.model.segments
        ]
        comparisons = self._reference.comparisons(simulated, strictness)
        return GraphVariant(plan.precision, segments, comparisons)

    def _warn_of_tf32(self, effect: float, strictness: Strictness) -> None:
        if effect > strictness.tolerance:
            log.warning(
                "%s may round the factors of products to 10 bits, even in FP32. On the check "
                "samples, that moves the outputs by up to %.1f%% of their range. If that is too "
                "much, move the sensitive nodes to the CPU with --cpu-node.",
                self._target.title,
                100 * effect,
            )

    def _scorer(self, model: PartitionedModel, example: Arrays) -> tuple[Scorer, Interpretation]:
        """Also the interpretation, to which the data's labels may have added class names."""
        facts, interpretation = self._facts, self._interpretation
        outputs, samples = facts.graph.outputs, self._imported.sample_inputs
        grids = facts.graph.output_grids
        if not self._options.data:
            return Scorer(model, outputs, samples, self._task, grids), interpretation
        example = real_values(example, grids)
        source = open_data(self._options.data, facts.inputs, self._image)
        labelled = self._labelled_metric(source, example)
        self._warn_of_unscored_outputs(has_labels=labelled is not None)
        if labelled:
            metric = labelled.metric
            interpretation = interpretation._replace(class_names=labelled.class_names)
        else:
            metric = agreement_metric(interpretation, example)
        data = ScoredData(source, metric, facts.profiles, interpretation.whole_frame())
        return DataScorer(model, outputs, samples, self._task, grids, data), interpretation

    def _image(self) -> ImageInput:
        assert self._facts.image, "the import stage has met the same pictures"
        return self._facts.image

    def _labelled_metric(self, source: Source, example: Arrays) -> LabelledMetric | None:
        model = self._interpretation
        shapes = {name: array.shape for name, array in example.items()}
        try:
            labelled = labelled_metric(model, shapes, source, self._options.labels)
            if labelled:  # raises if the labels do not fit the model
                labelled.metric.summary(example, model.whole_frame())
        except EdgepackError as error:
            if self._options.labels:
                raise
            # Nobody asked for labels, and folders need not be classes.
            log.warning("Not using the data's own labels. %s", " ".join(str(error).splitlines()))
            return None
        return labelled

    def _warn_of_unscored_outputs(self, has_labels: bool) -> None:
        names = {name for name in self._facts.graph.outputs if not name.startswith("raw_")}
        model = self._interpretation
        if model.head:
            subject, others = "detections", names.difference(model.head.outputs)
        elif model.detection:
            subject, others = "boxes", names.difference(model.detection.names)
            if has_labels:  # the metric says so itself if it does not score these
                subject, others = "detections", others - {MASKS, KEYPOINTS}
        elif model.segmentation:
            subject, others = "pixels' classes", names - {model.segmentation.output}
        else:
            subject, others = "class scores", names if has_labels and len(names) > 1 else set()
        if others:
            log.warning(
                "Only the %s are held to the accuracy budget, and no other output.", subject
            )


def _verify_segments(bundle: Bundle) -> None:
    """Run the very graphs that TensorRT will get, through the runner, as a device would."""
    verified = []
    for variant in bundle.manifest.variants:
        graphs = [segment.graph for segment in variant.segments]
        if graphs not in verified:
            verified.append(graphs)
            segments = [segment._replace(cpu_graph=None) for segment in variant.segments]
            load_variant(bundle, variant._replace(segments=segments), None)
