"""This module checks one configuration of the device plugin, by the rules of k8s-device-plugin v0.20."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.scalars import DNS_NAME, as_text
from .findings import Finding, GoInt, GoStruct, decode

_PREFIX = "nvidia.com/"
_MAX_NAME_LENGTH = 63
_DEVICE = re.compile(r"(?a)\d+(:\d+)?|(GPU|MIG|MIG-GPU)-[0-9a-fA-F-]{32,36}(/\d+/\d+)?")
_DURATION = re.compile(r"infinite|[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+)")


def _resource_name(name: str) -> str:
    """Return the name without its prefix, which the plugin adds where it is missing."""
    name = name.removeprefix(_PREFIX)
    if len(_PREFIX + name) > _MAX_NAME_LENGTH or not re.fullmatch(DNS_NAME, name):
        raise ValueError("must be a resource name such as nvidia.com/gpu")
    return name


def _validate_devices(devices: Any) -> Any:
    is_list = isinstance(devices, list) and all(_DEVICE.fullmatch(str(device)) for device in devices)
    if not (devices == "all" or is_list or (type(devices) is int and devices > 0)):
        raise ValueError("must be all, a count, or a list of indexes or UUIDs")
    return devices


def _validate_duration(duration: Any) -> Any:
    if type(duration) not in (int, float) and not _DURATION.fullmatch(str(duration)):
        raise ValueError("must be a duration such as 60s")
    return duration


_ResourceName = Annotated[str, AfterValidator(_resource_name)]


class _SharedResource(GoStruct):
    has_exact_keys: ClassVar[bool] = True
    keeps_null: ClassVar[tuple[str, ...]] = ("rename", "devices")

    name: _ResourceName
    replicas: Annotated[GoInt, Field(ge=2)]
    rename: _ResourceName = ""
    devices: Annotated[Any, AfterValidator(_validate_devices)] = "all"


class _SharingMethod(GoStruct):
    has_exact_keys: ClassVar[bool] = True

    rename_by_default: bool = False
    fail_requests_greater_than_one: bool = False
    resources: Annotated[list[_SharedResource], Field(min_length=1)]


class _Sharing(GoStruct):
    # The plugin reads a `timeSlicing` without content as one without resources.
    keeps_null: ClassVar[tuple[str, ...]] = ("timeSlicing",)

    time_slicing: _SharingMethod = _SharingMethod.model_construct(resources=[])
    mps: _SharingMethod | None = None


class _PluginFlags(GoStruct):
    pass_device_specs: bool | None = None
    device_list_strategy: Annotated[
        list[str] | None, BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = None
    device_id_strategy: str | None = Field(None, alias="deviceIDStrategy")
    cdi_annotation_prefix: str = ""
    nvidia_ctk_path: str = Field("", alias="nvidiaCTKPath")
    container_driver_root: str = ""
    shared_devices_allocation_policy: Literal["distributed", "packed"] = "distributed"


class _GfdFlags(GoStruct):
    oneshot: bool = False
    no_timestamp: bool = False
    sleep_interval: Annotated[Any, AfterValidator(_validate_duration)] = None
    output_file: str = ""
    machine_type_file: str = ""


class _Flags(GoStruct):
    mig_strategy: str | None = None
    fail_on_init_error: bool | None = None
    mps_root: str = ""
    nvidia_driver_root: str = ""
    nvidia_dev_root: str = ""
    gdrcopy_enabled: bool = False
    gds_enabled: bool = False
    mofed_enabled: bool = False
    use_node_feature_api: bool = Field(False, alias="useNodeFeatureAPI")
    device_discovery_strategy: Literal["auto", "nvml", "tegra"] = "auto"
    plugin: _PluginFlags = _PluginFlags.model_construct()
    gfd: _GfdFlags | None = None


class _NamedResource(GoStruct):
    has_exact_keys: ClassVar[bool] = True

    pattern: str
    name: _ResourceName


class _Resources(GoStruct):
    gpus: list[_NamedResource] = []
    mig: list[_NamedResource] = []


class _Imex(GoStruct):
    channel_ids: Annotated[list[Literal[0]], Field(max_length=1, alias="channelIDs")] = []
    required: bool = False


class _Config(GoStruct):
    version: Literal["v1", ""] = "v1"
    flags: _Flags = _Flags.model_construct()
    resources: _Resources | None = None
    sharing: _Sharing = _Sharing.model_construct()
    imex: _Imex | None = None


def check_plugin_config(text: str, spec: ClusterPolicySpec) -> list[Finding]:
    config, findings = decode(_Config, text)
    if config is None:
        return findings
    env = {variable.name: variable.value for variable in spec.device_plugin.env}
    if config.sharing.mps and env.get("MIG_STRATEGY", spec.mig.strategy) == "mixed":
        findings.append(Finding("sharing.mps cannot be used with mig.strategy: mixed."))
    if config.resources and (config.resources.gpus or config.resources.mig):
        findings.append(Finding.ignored(("resources",), "is ignored: the plugin cannot rename resources."))
    return [*findings, *_ignored_sharing(config.sharing), *_overridden_flags(config.flags, spec, env)]


def _ignored_sharing(sharing: _Sharing) -> Iterator[Finding]:
    if sharing.mps and sharing.time_slicing.resources:
        yield Finding.ignored(("sharing", "timeSlicing"), "is ignored, because sharing.mps is set too.")
    method = sharing.mps or sharing.time_slicing
    for index, resource in enumerate(method.resources):
        location = ("sharing", "mps" if sharing.mps else "timeSlicing", "resources", index)
        if resource.name != "gpu" and not resource.name.startswith("mig-"):
            message = "shares nothing: the plugin offers only nvidia.com/gpu and nvidia.com/mig-<profile>."
            yield Finding.ignored((*location, "name"), message)
        if resource.rename and not (method.rename_by_default and resource.rename == f"{resource.name}.shared"):
            yield Finding.ignored((*location, "rename"), "is ignored. Use renameByDefault.")
        if resource.devices != "all":
            yield Finding.ignored((*location, "devices"), "is ignored: the plugin shares all of a node's GPUs.")


def _overridden_flags(flags: _Flags, spec: ClusterPolicySpec, env: dict[str, str]) -> Iterator[Finding]:
    """Yield the flags that differ from a variable of the plugin's pod, because the variable always wins."""
    # NVIDIA's examples say `none`, which differs from the default only on a GPU that has MIG enabled.
    is_harmless = (flags.mig_strategy, spec.mig.strategy) == ("none", "single")
    if flags.mig_strategy not in (None, env.get("MIG_STRATEGY", spec.mig.strategy)) and not is_harmless:
        yield Finding.ignored(("flags", "migStrategy"), "is ignored. Set mig.strategy.")
    list_strategy = "cdi-annotations,cdi-cri" if spec.cdi.enabled else "envvar"
    plugin = flags.plugin
    for path, value, variable, default in (
        ("failOnInitError", flags.fail_on_init_error, "FAIL_ON_INIT_ERROR", "true"),
        ("plugin.passDeviceSpecs", plugin.pass_device_specs, "PASS_DEVICE_SPECS", "true"),
        ("plugin.deviceIDStrategy", plugin.device_id_strategy, "DEVICE_ID_STRATEGY", "uuid"),
        ("plugin.deviceListStrategy", plugin.device_list_strategy, "DEVICE_LIST_STRATEGY", list_strategy),
    ):
        text = ",".join(value) if isinstance(value, list) else as_text(value)
        if value is not None and text != env.get(variable, default):
            yield Finding.ignored(("flags", path), f"is ignored. Set {variable} in devicePlugin.env.")
