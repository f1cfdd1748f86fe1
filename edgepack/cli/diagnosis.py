"""The command that names the node at which an engine fails."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from edgepack.cli.command import Result, takes
from edgepack.cli.flags import BundleFile
from edgepack.config import declarations
from edgepack.runner.base.errors import EdgepackError

if TYPE_CHECKING:
    from edgepack.config.options import DiagnoseOptions
    from edgepack.config.project import Project
    from edgepack.packager.diagnosis.findings import Diagnosis
    from edgepack.remote.device import Device
    from edgepack.remote.diagnosis import DiagnosisReport


@takes(declarations.Diagnose, "diagnose")
def diagnose(options: "DiagnoseOptions", project: "Project", bundle: BundleFile) -> Result:
    """Name the first node that TensorRT rejects or gets wrong. Exits non-zero if there is one.

    Examples:
      edgepack diagnose model-orin.edgepack --host user@jetson
    """
    from edgepack.cli.progress import builds_outlive_interrupts, terminal_prompts
    from edgepack.config.options import SshOptions
    from edgepack.remote.diagnosis import diagnose_bundle
    from edgepack.remote.endpoint import LOCAL
    from edgepack.remote.one_device import on_one_device
    from edgepack.runner.format.bundle import Bundle

    def work(device: "Device") -> "DiagnosisReport":
        folder = options.output or Path(f"{opened.name}-diagnosis")
        return diagnose_bundle(device, opened, folder, options.build_timeout, options.any_device)

    # The root and the Python under [deploy] are those of the devices, and not of this machine.
    defaults = project.deploy_options({}) if options.host else SshOptions()
    ssh = defaults.for_host(options.host or LOCAL, options)
    with Bundle(bundle) as opened, builds_outlive_interrupts():
        report = on_one_device(ssh, work, terminal_prompts())
    return Result(report.to_json(), _lines(report.result), _failure(report.result.diagnosis))


def _lines(report: "DiagnosisReport") -> Iterator[str]:
    from edgepack.packager.diagnosis.findings import describe_remedy, toml_advice

    found = report.diagnosis
    if not found.failure:
        yield f"{found.model} passes its check in {found.precision}: no node is at fault."
        return
    for finding in found.findings:
        yield finding.describe()
    if not found.findings:
        yield f"No single node is at fault: {found.failure}"
    if report.folder:
        nodes = ", ".join(report.smallest_graph[-5:])
        earlier = "..., " if len(report.smallest_graph) > 5 else ""
        yield f"The smallest graph that fails ({earlier}{nodes}) is in {report.folder}."
    if found.options:
        remedy = describe_remedy(found.options, found.precision, found.compute_share)
        yield f"The whole model passes its check {remedy}."
        yield from toml_advice(found.model, found.options)


def _failure(found: "Diagnosis") -> EdgepackError | None:
    if not found.failure:
        return None
    message = f"{found.model} fails in {found.precision}."
    if found.compute_share is not None:
        return EdgepackError(message, "`edgepack deploy --repair` fixes it without a new build.")
    return EdgepackError(
        message,
        "The fault could not be traced to a few nodes. `edgepack doctor --self-test` shows whether "
        "this TensorRT works at all, and --deny-op keeps all nodes of an op on the CPU.",
    )
