"""Runs the original model on candidate samples, and keeps those that make a check worth having."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from edgepack.config.options import BuildOptions
from edgepack.evaluate.empty_checks import can_fail
from edgepack.evaluate.reference import Reference
from edgepack.evaluate.tolerances import BY_PRECISION, CONVERSION
from edgepack.packager.graphs.output_grids import steps_of
from edgepack.packager.graphs.quantization import Grid
from edgepack.packager.importers.source_model import SourceModel
from edgepack.runner.base.arrays import Arrays
from edgepack.runner.base.errors import EdgepackError
from edgepack.runner.base.log import log
from edgepack.runner.base.native_errors import plain_reason
from edgepack.runner.format.tensors import shape_text
from edgepack.runner.tasks.task import Task
from edgepack.samples.check_samples import CandidateSamples
from edgepack.samples.preprocessing import Arithmetic

_STRICTNESSES = (BY_PRECISION["fp32"], BY_PRECISION["fp16"])
_LARGE_VALUE = 100
# About ten of float32's steps, which a sum over a convolution's window may be off by.
_NUDGE = 1e-6


class Answered(NamedTuple):
    inputs: Arrays
    outputs: Arrays


class OriginalFailedError(EdgepackError):
    """The model's own framework has raised on a sample."""


class CheckAnswers:
    def __init__(
        self,
        model: SourceModel,
        reload: Callable[[], SourceModel] | None,
        arithmetic: Arithmetic | None,
        grids: Mapping[str, Grid],
        options: BuildOptions,
    ) -> None:
        """`reload` is for a stateful model, which has to forget a sample that is not kept."""
        self._model = model
        self._reload = reload
        self._arithmetic = arithmetic
        self._grids = grids
        self._options = options
        self._kept: list[Answered] = []
        self._call_count = 0

    def choose(self, candidates: CandidateSamples) -> list[Answered]:
        for slot in candidates.slots:
            if slot.is_real:
                self._kept.append(self._real(next(slot.candidates)))
            else:
                self._kept.append(self._first_finite(slot.candidates))
        self._add_different_answers(candidates.unusual)
        if any(_output_with(np.isnan, each.outputs) for each in self._kept):
            log.warning(
                "%s itself gives some NaN on the check data, so devices must give NaN there too.",
                self._model.framework,
            )
        return self._kept

    def _real(self, inputs: Arrays) -> Answered:
        sample, named = self._run(inputs), bool(self._options.check_data)
        name = _output_without_numbers(sample.outputs)
        if not named:
            name = name or _output_with(np.isnan, sample.outputs)
        if name is None:
            return sample
        flag = "--check-data" if named else "--data"
        damaged = _output_with(lambda array: ~np.isfinite(array), inputs)
        cause = f" That sample's '{damaged}' has NaN or infinite values." if damaged else ""
        raise EdgepackError(
            f"On a sample of {flag}, {self._not_finite(name)}{cause}",
            "Fix the data or --preprocess. Where a few NaN are part of a right answer, name such "
            "samples with --check-data.",
        )

    def _first_finite(self, candidates: Iterable[Arrays]) -> Answered:
        errors: list[EdgepackError] = []
        passable = None
        for inputs in candidates:
            try:
                sample = self._run(inputs)
            except OriginalFailedError as error:
                errors.append(error)
                continue
            if _are_finite(sample.outputs) and not self._is_chaotic(sample):
                return sample
            name = _output_without_numbers(sample.outputs)
            if not self._options.check_data:
                name = name or _output_with(np.isnan, sample.outputs)
            if name is None:  # masked logits, for one, have -inf whatever the input
                passable = passable or inputs
            else:
                message = f"On made-up samples, {self._not_finite(name)}"
                errors.insert(0, EdgepackError(message, _GIVE_SAMPLES))
        if passable is None:
            raise errors[0]
        return self._run(passable)

    def _is_chaotic(self, sample: Answered) -> bool:
        """A model for pixels up to 1 may amplify the last bits of pixels up to 255 into its answer.

        No engine could match that answer. A stateful or quantized model is not tried.
        """
        large = {
            name: array
            for name, array in sample.inputs.items()
            if array.dtype == np.float32 and np.abs(array).max(initial=0) > _LARGE_VALUE
        }
        if not large or self._reload or self._grids:
            return False
        random = np.random.default_rng(0)
        nudged = {
            name: np.asarray(array * random.normal(1, _NUDGE, array.shape), np.float32)
            for name, array in large.items()
        }
        reference = Reference([sample.outputs], Task(), self._model.framework)
        comparisons = reference.comparisons(reference.samples, CONVERSION)
        return bool(reference.first_mismatch(comparisons, [self._call(sample.inputs | nudged)]))

    def _add_different_answers(self, candidates: Iterable[Arrays]) -> None:
        strength = self._strength(self._kept)
        if strength == len(_STRICTNESSES):
            return
        for inputs in candidates:
            try:
                sample = self._run(inputs)
            except OriginalFailedError:
                continue
            if not _are_finite(sample.outputs):
                continue
            with_sample = self._strength([*self._kept, sample])
            if with_sample > strength:
                self._kept.append(sample)
                strength = with_sample
            if strength == len(_STRICTNESSES):
                return

    def _strength(self, samples: list[Answered]) -> int:
        """At how many precisions a check on these samples could fail."""
        answers = [each.outputs for each in samples]
        steps = steps_of(self._grids, answers[0])
        reference = Reference(answers, Task(), self._model.framework, steps)
        return sum(can_fail(reference, strictness) for strictness in _STRICTNESSES)

    def _run(self, inputs: Arrays) -> Answered:
        """The answer, as the call that follows those of the kept samples."""
        if self._reload and self._call_count > len(self._kept):
            self._model, self._call_count = self._reload(), 0
            for sample in self._kept:
                self._call(sample.inputs)
        return Answered(inputs, self._call(inputs))

    def _call(self, inputs: Arrays) -> Arrays:
        self._call_count += 1
        try:
            return self._model.run(self._arithmetic.apply(inputs) if self._arithmetic else inputs)
        except EdgepackError:
            raise
        except Exception as error:
            given = ", ".join(f"{name}={shape_text(array.shape)}" for name, array in inputs.items())
            raise OriginalFailedError(
                f"{self._model.framework} itself cannot run the model on {given}: {_cause(error)}",
                self._what_to_check(),
            ) from error

    def _what_to_check(self) -> str:
        has_data = self._options.data or self._options.check_data
        if not any(tensor.is_dynamic for tensor in self._model.inputs):
            return "Check the data's values." if has_data else _GIVE_SAMPLES
        return "Check --shape and the data." if has_data else f"Check --shape. {_GIVE_SAMPLES}"

    def _not_finite(self, name: str) -> str:
        return (
            f"output '{name}' is NaN or infinite in {self._model.framework} itself, so a device's "
            "check could not tell a right answer from a wrong one."
        )


_GIVE_SAMPLES = (
    "Give real samples with --data or --check-data, and fix an input that is a setting with --set."
)


def _output_with(is_bad: Callable[[np.ndarray], np.ndarray], arrays: Arrays) -> str | None:
    return next((name for name, array in arrays.items() if is_bad(array).any()), None)


def _output_without_numbers(outputs: Arrays) -> str | None:
    return next(
        (name for name, array in outputs.items() if array.size and not np.isfinite(array).any()),
        None,
    )


def _are_finite(outputs: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values())


def _cause(error: Exception) -> str:
    """TensorFlow's `message` has a Python stack, then the cause, then the node in brackets."""
    lines = str(getattr(error, "message", "")).strip().split("\n\t [[")[0].strip().splitlines()
    return lines[-1] if lines else f"{plain_reason(error)}."
