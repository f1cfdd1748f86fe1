"""How a command came out on each device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from edgepack.runner.base.errors import EdgepackError
from edgepack.runner.base.records import Json, to_json

ResultT = TypeVar("ResultT", covariant=True)


@dataclass(frozen=True)
class Succeeded(Generic[ResultT]):
    device: str
    # A record. In JSON its fields stand beside `host` and `outcome`.
    result: ResultT

    def to_json(self) -> Json:
        return {"host": self.device, "outcome": "ok", **to_json(self.result)}


@dataclass(frozen=True)
class Failed:
    device: str
    error: EdgepackError

    def to_json(self) -> Json:
        return {"host": self.device, "outcome": "failed", "error": self.error.to_json()}


@dataclass(frozen=True)
class Skipped:
    device: str
    reason: str

    def to_json(self) -> Json:
        return {"host": self.device, "outcome": "skipped", "reason": self.reason}


Report: TypeAlias = Succeeded[ResultT] | Failed | Skipped


def successes(reports: Sequence[Report[ResultT]]) -> list[Succeeded[ResultT]]:
    return [report for report in reports if isinstance(report, Succeeded)]


def require_success(reports: Sequence[Report[ResultT]]) -> list[Succeeded[ResultT]]:
    failure = overall_failure(reports)
    if failure:
        raise failure
    return successes(reports)


def overall_failure(reports: Sequence[Report[object]]) -> EdgepackError | None:
    """One error for all the devices that failed. Its `details["hosts"]` has every report."""
    failed = [report for report in reports if isinstance(report, Failed)]
    if not failed:
        return None
    first = failed[0].error
    details = {**first.details, "hosts": to_json(reports)}
    if len(reports) == 1:
        return EdgepackError(first.message, first.hint, details)
    tracebacks = [
        f"On {report.device}:\n{report.error.traceback}"
        for report in failed
        if report.error.traceback
    ]
    if tracebacks:
        details["traceback"] = "\n".join(tracebacks)
    skipped = sum(isinstance(report, Skipped) for report in reports)
    summary = f"{len(failed)} of {len(reports)} hosts failed"
    lines = [f"{summary}, and {skipped} were skipped:" if skipped else f"{summary}:"]
    for report in failed:
        cause = " ".join([report.error.message, *report.error.hint.splitlines()])
        lines.append(f"  {report.device}: {cause}")
    return EdgepackError("\n".join(lines), "Fix those, then repeat the command for them.", details)
