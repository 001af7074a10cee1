"""This module finds the settings that are in force under the GPU Operator, but that its resources do not hold.

They come from its Helm release, from what it assumes for an omitted field, and from the pods that it runs.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._api.base import is_set
from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.component import IMAGE_FIELDS, NVIDIA, is_full_reference
from ..._api.nvidia_driver import OWNER_LABEL, pool_spec_from_policy
from ..._api.operands import METRICS_FILE
from ..._api.warnings import is_unused
from ..._common.data import Json, Path, compact, dig, leaves, merged, nested, only_paths
from ..._fleet.facts import config_files_in
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import is_managed_by_gpu_operator
from ..._fleet.pools import Pool
from ..._k8s.views import Workload
from ..._operands.driver.install import (
    DRIVER_CONTAINER,
    GDRCOPY_CONTAINER,
    GDS_CONTAINER,
    image_fields_of,
    without_tag_suffix,
)
from ..._operands.driver.manager import DRIVER_MANAGER_CONTAINER
from ..._values.chart import from_values, umbrella_key
from ..._values.parse import SpecInput, parse
from ..._values.yaml_file import Document, SourceMap
from .gpu_operator import GpuOperatorInstall
from .running_drivers import running_drivers

# The GPU Operator assumes these values for omitted fields. The chart's defaults, and so ours, are different.
_ASSUMED_IF_OMITTED = {
    "driver": {"upgradePolicy": {"autoUpgrade": False}},
    "mig": {"strategy": "none"},
    "migManager": {"config": {"default": ""}},
    "dcgm": {"enabled": True},
    "dcgmExporter": {"serviceMonitor": {"enabled": False}},
    "ccManager": {"enabled": False},
    "vfioManager": {"enabled": False},
    "vgpuDeviceManager": {"enabled": False},
    "sandboxDevicePlugin": {"enabled": False},
    "kataSandboxDevicePlugin": {"enabled": False},
}
# This maps the main container of each operand to its section. Under OLM, only the pods tell which images run.
_SECTION_BY_CONTAINER = {
    "nvidia-container-toolkit-ctr": "toolkit",
    "nvidia-operator-validator": "validator",
    "nvidia-sandbox-validator": "validator",
    "nvidia-device-plugin": "devicePlugin",
    "gpu-feature-discovery": "gfd",
    "nvidia-dcgm-ctr": "dcgm",
    "nvidia-dcgm-exporter": "dcgmExporter",
    "nvidia-mig-manager": "migManager",
    "nvidia-node-status-exporter": "nodeStatusExporter",
    "nvidia-vgpu-device-manager": "vgpuDeviceManager",
    "nvidia-vfio-manager": "vfioManager",
    "nvidia-sandbox-device-plugin-ctr": "sandboxDevicePlugin",
    "nvidia-kata-sandbox-device-plugin-ctr": "kataSandboxDevicePlugin",
    "nvidia-cc-manager": "ccManager",
}
_DRIVER_SECTION_BY_CONTAINER: dict[str, Path] = {
    DRIVER_CONTAINER: ("driver",),
    DRIVER_MANAGER_CONTAINER: ("driver", "manager"),
    GDS_CONTAINER: ("gds",),
    GDRCOPY_CONTAINER: ("gdrcopy",),
}
_SYSTEM_SUFFIX = re.compile(r"-[a-z]+\d[\d.]*$")
# The chart adds these labels to `daemonsets.labels`.
CHART_LABELS = ("helm.sh/chart", "app.kubernetes.io/managed-by")


@dataclass(frozen=True)
class FoundSettings:
    # This is the stored spec, with everything added that is in force for a field that it omits.
    spec: Json
    # These are the defaults of the GPU Operator's release, and the user's values for its chart, as far as known.
    defaults: Json
    chosen: Json = field(default_factory=dict)
    warnings: Sequence[str] = ()

    def is_default(self, path: Path) -> bool:
        return not is_set(dig(self.chosen, *path)) and dig(self.defaults, *path) == dig(self.spec, *path)


class SettingsFinder:
    def __init__(self, install: GpuOperatorInstall, fleet: Fleet) -> None:
        self._install = install
        self._fleet = fleet
        self._pod_specs = [live.pod_spec for live in fleet.scope.daemon_sets if is_managed_by_gpu_operator(live)]
        self._chart_defaults, self._user_values = _release_values(install)

    def of_policy(self, stored: Json, *, adopts_nfd: bool) -> FoundSettings:
        policy = self._fleet.policy
        # A setting without effect counts as a default even where no Helm release tells.
        unused = only_paths(stored, (path for path, _ in leaves(stored) if is_unused(path)))
        spec, defaults = stored, merged(self._chart_defaults.data, unused)
        has_run = bool(self._pod_specs or self._install.deployments)
        if has_run and not policy.gpu_cluster_spec:
            images = _for_sections_without_image(stored, merged(self._operand_images(), _driver_images(policy)))
            assumed = merged(_omitted_from(stored, merged(_ASSUMED_IF_OMITTED, self._cdi_setting())), images)
            spec = _fill_in(merged(stored, assumed), {"driver": _module_type(policy, dig(stored, "driver"))})
            defaults = merged(merged(defaults, _published_images(stored)), assumed)
        defaults = merged(defaults, only_paths(stored, [("daemonsets", "labels", key) for key in CHART_LABELS]))

        spec = self._with_chart_config_maps(spec)
        nfd, warnings = self._nfd_settings(dig(stored, "nfd"), adopts_nfd=adopts_nfd)
        return FoundSettings(
            merged(spec, compact(nfd=nfd)), merged(defaults, compact(nfd=nfd)), self._user_values.data, warnings
        )

    def of_pool(self, pool: Pool, stored: Json, policy: FoundSettings) -> FoundSettings:
        """`policy` holds the settings that were found for the ClusterPolicy."""
        implied = _module_type(pool, stored)
        # Before v26.7 an NVIDIADriver has no upgradePolicy, and its DaemonSets do not select on the owner's label.
        drivers = [driver.daemon_set for other in self._fleet.pools for driver in running_drivers(other)]
        if any(OWNER_LABEL not in daemon_set.pod_spec.node_selector for daemon_set in drivers):
            implied = merged(implied, compact(upgradePolicy=dig(policy.spec, "driver", "upgradePolicy")))
        running = pool_spec_from_policy(_driver_images(pool))
        images = _for_sections_without_image(stored, only_paths(running, _image_paths(running)))
        spec = merged(_fill_in(stored, implied), images)
        if pool.stored and self._install.has_installed(pool.stored):
            defaults = merged(pool_spec_from_policy(policy.defaults), images)
            return FoundSettings(spec, defaults, pool_spec_from_policy(policy.chosen))
        return FoundSettings(spec, images)

    def _cdi_setting(self) -> Json:
        """What an omitted cdi.enabled means depends on the release, so the toolkit and the device plugin tell."""
        containers = [
            container
            for pod_spec in self._pod_specs
            for container in pod_spec.containers
            if _SECTION_BY_CONTAINER.get(container.name) in ("toolkit", "devicePlugin")
        ]
        is_enabled = any(container.env_values.get("CDI_ENABLED") == "true" for container in containers)
        return {"cdi": {"enabled": is_enabled}} if containers else {}

    def _operand_images(self) -> Json:
        containers = (container for pod_spec in self._pod_specs for container in pod_spec.containers)
        return {
            _SECTION_BY_CONTAINER[container.name]: image_fields_of(container.image)
            for container in containers
            if container.name in _SECTION_BY_CONTAINER
        }

    def _with_chart_config_maps(self, spec: Json) -> Json:
        """Add the ConfigMaps that the chart created, with the content that they have now."""
        config_maps = config_files_in(self._fleet.scope)
        for section in ("devicePlugin", "migManager", "dcgmExporter"):
            from_chart = dig(self._user_values.data, section, "config") or {}
            files = config_maps.get(dig(spec, section, "config", "name"))
            if from_chart.get("create") and from_chart.get("data") and files:
                data = files.get(METRICS_FILE) if section == "dcgmExporter" else dict(files)
                config = {**spec[section]["config"], "create": True, "data": data}
                spec = {**spec, section: {**spec[section], "config": config}}
        return spec

    def _nfd_settings(self, stored: Json | None, *, adopts_nfd: bool) -> tuple[Json, list[str]]:
        values = merged(self._chart_defaults.data.get("nfd") or {}, self._user_values.data.get("nfd") or {})
        if not adopts_nfd:
            is_disabled = values.get("enabled") is False
            return {"enabled": False} if is_disabled and not stored else {}, []
        source = SpecInput(self._user_values.source, {"nfd": _fill_in(stored or {}, values)})
        spec, warnings = parse(ClusterPolicySpec, source, strict=False)
        nfd = {**spec.nfd.dump(), "enabled": True}
        for workload in self._install.unadopted_nfd_workloads(self._fleet.scope):
            nfd = _with_running_nfd(nfd, workload)
        return nfd, warnings + self._user_values.nfd_warnings


def _release_values(install: GpuOperatorInstall) -> tuple[SpecInput, SpecInput]:
    """Return the defaults of the release's chart, and the values that the user gave. Both are empty without Helm."""
    defaults, values = dig(install.content, "chart", "values") or {}, dig(install.content, "config") or {}
    if key := umbrella_key(values) or umbrella_key(defaults):
        # The defaults of an umbrella chart are its author's values for the GPU Operator's chart.
        defaults, values = {}, merged(defaults.get(key) or {}, values.get(key) or {})
    source = f"The Helm release {install.release_name}"
    return from_values(Document(defaults, SourceMap()), source), from_values(Document(values, SourceMap()), source)


def _with_running_nfd(nfd: Json, workload: Workload) -> Json:
    """Add what no values name, or Argo CD records nowhere else: NFD's image, and where and how its pods run."""
    pod_spec, role = workload.pod_spec, workload.match_labels["role"]
    if image := image_fields_of(pod_spec.containers[0].image):
        nfd = merged(nfd, {"image": {"repository": f"{image['repository']}/{image['image']}", "tag": image["version"]}})
    running = {
        "dnsPolicy": pod_spec.get("dnsPolicy"),
        **compact(updateStrategy=workload["spec"].get("updateStrategy")),
        "tolerations": pod_spec.get("tolerations", []),
        "nodeSelector": pod_spec.node_selector,
        "affinity": pod_spec.affinity or {},
    }
    return {**nfd, role: {**nfd[role], **running}}


def _driver_images(pool: Pool) -> Json:
    """Return the images of the pool's driver pod, at their paths in a ClusterPolicy."""
    images: Json = {}
    for daemon_set, _, placement in running_drivers(pool):
        for container in daemon_set.pod_spec.all_containers:
            path, fields = _DRIVER_SECTION_BY_CONTAINER.get(container.name), image_fields_of(container.image)
            if not (path and fields):
                continue
            if container.name != DRIVER_MANAGER_CONTAINER:
                tag = without_tag_suffix(fields["version"], placement.tag_suffix) if placement else fields["version"]
                # A DaemonSet without nodes has no placement, and a sidecar's tag has no kernel.
                fields["version"] = _SYSTEM_SUFFIX.sub("", tag) if tag == fields["version"] else tag
            images = merged(images, nested(path, fields))
    return images


def _module_type(pool: Pool, stored_driver: Json | None) -> Json:
    """Up to v24.9 the GPU Operator has no kernelModuleType, and acts on useOpenKernelModules."""
    installers = [driver.daemon_set.pod_spec.container(DRIVER_CONTAINER) for driver in running_drivers(pool)]
    is_open = dig(stored_driver, "useOpenKernelModules") is True
    if installers:
        is_open = any(ctr and ctr.env_values.get("OPEN_KERNEL_MODULES_ENABLED") == "true" for ctr in installers)
    return {"kernelModuleType": "open"} if is_open else {}


def _image_paths(spec: Json) -> list[Path]:
    return [path for path, _ in leaves(spec) if path[-1] in IMAGE_FIELDS]


def _for_sections_without_image(stored: Json, images: Json) -> Json:
    def has_image(section: Path) -> bool:
        return is_set(dig(stored, *section, "version")) or is_full_reference(dig(stored, *section, "image"))

    return only_paths(images, (path for path in _image_paths(images) if not has_image(path[:-1])))


def _published_images(stored: Json) -> Json:
    """Return NVIDIA's images of the operands, which count as their release's defaults. A driver is often chosen."""
    paths = (path for path in _image_paths(stored) if path[:-1] != ("driver",))
    return only_paths(stored, (path for path in paths if str(dig(stored, *path[:-1], "repository")).startswith(NVIDIA)))


def _omitted_from(spec: Json, settings: Json) -> Json:
    """Return those of the settings that the spec leaves unset."""
    return only_paths(settings, (path for path, _ in leaves(settings) if not is_set(dig(spec, *path))))


def _fill_in(spec: Json, settings: Json) -> Json:
    return merged(spec, _omitted_from(spec, settings))
