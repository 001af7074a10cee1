"""This module checks each ConfigMap that a spec creates against the operand that will read it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.operands import METRICS_FILE
from ..._common.text import MAX_LISTED, truncate_list
from ..yaml_file import Location
from .counters import check_counters
from .device_plugin import check_plugin_config
from .findings import Finding
from .mig import check_clients, check_layouts

Findings = Iterator[tuple[Location, Finding]]

_LAYOUTS_FILE = "config.yaml"
_CLIENTS_FILE = "clients.yaml"


def check_config_maps(spec: ClusterPolicySpec, *, sets_mig_default: bool) -> Findings:
    """Yield each mistake with its place in the spec. `sets_mig_default` says that the user chose the default layout."""
    checker = _Checker(spec)
    if spec.device_plugin.enabled or spec.gfd.enabled:
        yield from checker.check_plugin()
    if spec.mig_manager.enabled:
        yield from checker.check_mig_manager(sets_default=sets_mig_default)
    if spec.dcgm_exporter.enabled:
        yield from checker.check_exporter()


class _Checker:
    def __init__(self, spec: ClusterPolicySpec) -> None:
        self._spec = spec
        self._config_maps = spec.defined_config_maps
        # Each of these is the name of a ConfigMap and the key that is read from it.
        self._layouts = (spec.mig_manager.config.name, _LAYOUTS_FILE)
        self._clients = (spec.mig_manager.gpu_clients_config.name, _CLIENTS_FILE)
        self._counters = _counters_file(spec)

    def check_plugin(self) -> Findings:
        config = self._spec.device_plugin.config
        files = self._config_maps.get(config.name)
        if files is None:
            return
        if not files:
            yield ("devicePlugin", "config", "name"), Finding(f"the ConfigMap {config.name} has no configuration.")
        elif config.default and config.default not in files:
            message = f"names no entry of the ConfigMap {config.name}, which has {truncate_list(files, MAX_LISTED)}."
            yield ("devicePlugin", "config", "default"), Finding(message)
        for key in files:
            # Several operands may share one ConfigMap.
            if key == config.default or (config.name, key) not in (self._layouts, self._clients, self._counters):
                yield from self._check_file(config.name, key, lambda text: check_plugin_config(text, self._spec))

    def check_mig_manager(self, *, sets_default: bool) -> Findings:
        yield from self._check_file(*self._clients, check_clients)
        names: list[str] = []

        def check_and_collect_names(text: str) -> list[Finding]:
            found, findings = check_layouts(text)
            names.extend(found)
            return findings

        yield from self._check_file(*self._layouts, check_and_collect_names)
        default = self._spec.mig_manager.config.default
        if names and default and default not in names:
            message = (
                f"{default} is not among the layouts ({truncate_list(names, MAX_LISTED)}), so the MIG manager fails "
                'on a node without the label nvidia.com/mig.config. Add that layout, or set default to "".'
            )
            # Somebody who never chose this default may well label every node.
            yield ("migManager", "config", "default"), Finding(message, is_rejected=sets_default)

    def check_exporter(self) -> Findings:
        return self._check_file(*self._counters, check_counters)

    def _check_file(self, name: str, key: str, check: Callable[[str], list[Finding]]) -> Findings:
        files = self._config_maps.get(name)
        if files is None:
            return
        findings = check(files[key]) if key in files else [Finding(f"the ConfigMap {name} needs the key {key}.")]
        for finding in findings:
            yield self._location(name, key), finding

    def _location(self, name: str, key: str) -> Location:
        """Return where the spec defines that entry of the ConfigMap, or would have to."""
        inline = {
            path: config
            for path, config in self._spec.inline_configs.items()
            if config.create and config.files and config.name == name
        }
        holders = [path for path, config in inline.items() if key in config.files]
        if not holders and name in self._spec.config_maps:
            return ("configMaps", name, key)
        path = (holders or list(inline))[-1]
        # The exporter's data is the text itself.
        return (*path.split("."), "data", *([] if path == "dcgmExporter.config" else [key]))


def _counters_file(spec: ClusterPolicySpec) -> tuple[str, str]:
    """Return the ConfigMap and the key from which the exporter reads its counters. The name is "" if there is none."""
    env = {variable.name: variable.value for variable in spec.dcgm_exporter.env}
    if name := env.get("DCGM_EXPORTER_CONFIGMAP_DATA", "").partition(":")[2]:
        return name, "metrics"
    reads_mounted_file = env.get("DCGM_EXPORTER_COLLECTORS", METRICS_FILE).endswith(METRICS_FILE)
    return spec.dcgm_exporter.config.name if reads_mounted_file else "", METRICS_FILE
