"""`deploy --repair`: copies of bundles that are mended for the devices of one rollout."""

import threading
from pathlib import Path

from edgepack.packager.diagnosis.editor import VariantEditor
from edgepack.packager.diagnosis.findings import Remedy
from edgepack.packager.diagnosis.repaired_bundle import write_repaired
from edgepack.packager.diagnosis.search import Search
from edgepack.packager.diagnosis.trials import Trials
from edgepack.remote.bundle_set import BundleSet
from edgepack.remote.device import Device
from edgepack.remote.device_engines import DeviceEngines
from edgepack.remote.shared_engines import BuildKey, build_key
from edgepack.runner.base.errors import EngineFaultError, OutOfMemoryError
from edgepack.runner.base.log import log
from edgepack.runner.commands.requests import Status
from edgepack.runner.device.facts import DeviceFacts
from edgepack.runner.format.bundle import Bundle


class Repairs:
    """One device of each type is diagnosed. The others get its result, and check that."""

    def __init__(self, bundles: BundleSet, build_timeout: int | None) -> None:
        self._bundles, self._build_timeout = bundles, build_timeout
        self._locks: dict[BuildKey, threading.Lock] = {}
        # None where the diagnosis has shown nothing.
        self._diagnosed: dict[BuildKey, Bundle | None] = {}

    def known(self, device: Device, facts: DeviceFacts, bundle: Bundle) -> Bundle | None:
        """The copy that this device serves already, or that one of its type has just needed."""
        served = device.ask(Status(history=1)).models
        repair = next((model.repair for model in served if model.bundle == bundle.id), None)
        if not repair:
            return self._diagnosed.get(build_key(facts, bundle))
        remedy = Remedy(frozenset(repair.fp32_nodes), frozenset(repair.cpu_nodes))
        return self._copy(VariantEditor(bundle), remedy)

    def find(
        self, device: Device, facts: DeviceFacts, bundle: Bundle, fault: EngineFaultError | None
    ) -> Bundle | None:
        """`fault` is how the bundle has just failed on the device, if it has."""
        key = build_key(facts, bundle)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._diagnosed:
                self._diagnosed[key] = self._diagnose(device, facts, bundle, fault)
            return self._diagnosed[key]

    def _diagnose(
        self, device: Device, facts: DeviceFacts, bundle: Bundle, fault: EngineFaultError | None
    ) -> Bundle | None:
        editor = VariantEditor(bundle)
        with DeviceEngines(device, facts, bundle, self._build_timeout) as engines:
            search = Search(Trials(editor, engines))
            try:
                diagnosis = search.run(fault)
            except OutOfMemoryError as error:  # a diagnosis never unloads what is served
                log.warning("%s was not repaired: %s", bundle.name, error.message)
                return None
            for finding in diagnosis.findings:
                log.warning("%s", finding.describe())
            if not diagnosis.failure:
                log.warning("%s was not repaired: its engines pass when tried alone.", bundle.name)
                return None
            if not diagnosis.options:
                log.warning(
                    "%s was not repaired: the fault could not be traced to a few nodes.",
                    bundle.name,
                )
                # Served at a safer precision, this copy tells later deploys not to search again.
                return self._copy(editor, Remedy())
            engines.keep(editor.variant(search.remedy).engine_segments)
        return self._copy(editor, search.remedy)

    def _copy(self, editor: VariantEditor, remedy: Remedy) -> Bundle:
        def write(path: Path) -> None:
            write_repaired(path, editor, remedy)

        return self._bundles.temporary((editor.bundle.id, remedy), write)
