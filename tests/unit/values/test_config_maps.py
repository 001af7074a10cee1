"""These tests check the content of the ConfigMaps that a spec creates."""

import json

import pytest

from plugins.module_utils._api.cluster_policy import DEFAULTS, ClusterPolicySpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._api.problems import ProblemReason, SpecValidationError
from plugins.module_utils._operands.mig_profiles import default_layouts
from plugins.module_utils._values.parse import SpecInput, parse
from plugins.module_utils._values.sources import input_from_params, read_source

from .reading import problems_in, read, refusals

INVALID = ProblemReason.INVALID_CONTENT
COUNTER = "DCGM_FI_DEV_GPU_TEMP, gauge, Temperature\n"
LAYOUTS = default_layouts(DEFAULTS.mig_manager.reference)
GPUS = "{resources: [{name: nvidia.com/gpu, replicas: 2}]}"


def plugin(text):
    return {"devicePlugin": {"config": {"name": "a", "create": True, "default": "any", "data": {"any": text}}}}


def slicing(resource):
    return plugin(f"version: v1\nsharing: {{timeSlicing: {{resources: [{{{resource}}}]}}}}")


def layouts(text, **config):
    return {"migManager": {"config": {"name": "a", "create": True, "data": {"config.yaml": text}, **config}}}


def layout(entry, name="all-disabled", **config):
    return layouts(f"version: v1\nmig-configs: {{{name}: [{{{entry}}}]}}", **config)


def counters(text):
    return {"dcgmExporter": {"config": {"name": "a", "create": True, "data": text}}}


@pytest.mark.parametrize(
    "spec",
    [
        plugin(""),
        plugin("version: v1\nflags: {migStrategy: none, failOnInitError: yes, gdsEnabled: n}"),
        plugin(f"Sharing: {{timeslicing: {GPUS}}}\n---\n["),
        slicing("name: mig-1g.5gb, replicas: 2.0, devices: all"),
        layouts(LAYOUTS),
        layout(
            "devices: [0], device-filter: '0x233010DE', mig-enabled: true, mig-devices: {1g.10gb+me: 1, 1g.10gb: 0}"
        ),
        layout("devices: all, mig-enabled: true, mig-devices: {}", name="mine", default=""),
        counters(f'# a, "comment\r\n\r\n{COUNTER}dcgm_sm_clock,gauge,"Clock, in ""MHz"""'),
        {"devicePlugin": {"config": {"name": "yours", "default": "any"}}},
        {"dcgmExporter": {**counters("x")["dcgmExporter"], "enabled": False}},
        plugin("version: v1") | layouts(LAYOUTS) | counters(COUNTER),
    ],
)
def test_content_that_the_operand_accepts_passes_without_a_word(spec):
    assert read(json.dumps(spec))[1] == []


@pytest.mark.parametrize(
    ("spec", "mentioned"),
    [
        (plugin("a: ["), "YAML"),
        (plugin("a: &a [*a]"), "alias"),
        (plugin("text"), "mapping"),
        (plugin("version: v2"), "version"),
        (plugin("sharing:\n  timeSlicing:\n"), "timeSlicing"),
        (plugin("sharing: {timeSlicing: {resources: []}}"), "resources"),
        (plugin("flags: {failOnInitError: 'true'}"), "failOnInitError"),
        (plugin("imex: {channelIDs: [1]}"), "channelIDs"),
        (plugin(f"sharing: {{mps: {GPUS}}}") | {"mig": {"strategy": "mixed"}}, "mixed"),
        (slicing("name: gpu, replicas: 1"), "replicas"),
        (slicing("name: gpu, replicas: '4'"), "replicas"),
        (slicing("name: gpu, replica: 4"), "replicas"),
        (slicing("name: example.com/gpu, replicas: 4"), "name"),
        (layouts("mig-configs: {a: [{devices: all, mig-enabled: false}]}"), "version"),
        (layout("mig-enabled: false"), "devices"),
        (layout("devices: all, mig-enabled: true"), "mig-devices"),
        (layout("devices: all, mig-enabled: false, mig-device: {}"), "mig-device"),
        (layout("devices: all, mig-enabled: false, mig-devices: {1g.5gb: 1}"), "mig-enabled"),
        (layout("devices: all, mig-enabled: true, mig-devices: {1g.5GB: 1}"), "profiles"),
        (layout("devices: all, mig-enabled: true, mig-devices: {1g.5gb: 0}"), "count"),
        (layout("devices: all, mig-enabled: false, device-filter: 0x233010DE"), "device-filter"),
        (layout("devices: all, mig-enabled: false", name="mine", default="all-disabled"), "mine"),
        (layouts("", data={"layouts.yaml": LAYOUTS}), "config.yaml"),
        (counters(f"{COUNTER}DCGM_FI_DEV_SM_CLOCK, gauge, Clock, in MHz"), "line 2"),
        (counters(f"{COUNTER}  # Clocks"), "line 2"),
        (counters('DCGM_FI_DEV_SM_CLOCK, gauge, "Clock"'), "quote"),
        (counters("DCGM_FI_DEV_SM_CLOCK, guage, Clock"), "gauge"),
        (counters("temperature, gauge, Temperature"), "DCGM field"),
    ],
)
def test_content_that_the_operand_rejects_is_refused(spec, mentioned):
    (problem,) = problems_in(json.dumps(spec), strict=False)
    assert problem.reason == INVALID
    assert mentioned in problem.message


@pytest.mark.parametrize(
    ("spec", "mentioned"),
    [
        (plugin(f"sharing: {{time-slicing: {GPUS}}}"), "sharing.time-slicing"),
        (plugin(f"sharing: {{timeSlicing: {GPUS}, mps: {GPUS}}}"), "sharing.timeSlicing"),
        (plugin("version: v1\nversion: v1"), "version"),
        (plugin("flags: {migStrategy: mixed}"), "mig.strategy"),
        (plugin("flags: {plugin: {deviceIDStrategy: index}}"), "DEVICE_ID_STRATEGY"),
        (plugin("resources: {gpus: [{pattern: '*', name: a100}]}"), "resources"),
        (slicing("name: gpu, replicas: 2, devices: [0]"), "devices"),
        (slicing("name: gpu, replicas: 2, rename: shared"), "rename"),
        (slicing("name: gpus, replicas: 2"), "name"),
        (layout("devices: all, mig-enabled: false, device-filter: A100"), "device-filter"),
        (layout("devices: all, mig-enabled: false", name="mine"), "all-disabled"),
        (layouts("version: v1"), "mig-configs"),
        (counters("DCGM_FI_DEV_GPU_TMP, gauge, Temperature"), "DCGM_FI_DEV_GPU_TEMP"),
    ],
)
def test_content_without_the_intended_effect_gives_a_warning(spec, mentioned):
    (warning,) = read(json.dumps(spec))[1]
    assert mentioned in warning


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ("configMaps:\n  a: {any: 'version: v2'}", 3),
        ("---\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  any: 'version: v2'", 6),
        ("extraObjects:\n- {kind: ConfigMap, metadata: {name: a}, data: {any: 'version: v2'}}", 3),
    ],
)
def test_content_and_default_are_checked_wherever_the_config_map_is_defined(rest, line):
    problems = problems_in(f"devicePlugin: {{config: {{name: a, default: other}}}}\n{rest}")
    assert [(problem.line, problem.path, problem.reason) for problem in problems] == [
        (1, "devicePlugin.config.default", INVALID),
        (line, "configMaps.a.any", INVALID),
    ]


def test_counters_that_the_exporter_fetches_itself_are_checked():
    env = [{"name": "DCGM_EXPORTER_CONFIGMAP_DATA", "value": "gpus:a"}]
    spec = {"dcgmExporter": {"env": env}, "configMaps": {"a": {"metrics": "x"}}}
    assert refusals(json.dumps(spec)) == [("configMaps.a.metrics", INVALID)]


@pytest.mark.parametrize("model", [ClusterPolicySpec, GpuClusterSpec])
def test_spec_option_is_refused_but_a_stored_spec_stays_in_force(model):
    with pytest.raises(SpecValidationError) as caught:
        parse(model, input_from_params({"src": None, "spec": counters("x")}, read_source))
    assert [(problem.path, problem.reason) for problem in caught.value.details] == [
        ("dcgmExporter.config.data", INVALID)
    ]

    spec, (warning,) = parse(model, SpecInput("The stored spec", counters("x")), strict=True)
    assert spec.dcgm_exporter.config.data == "x"
    assert "dcgmExporter.config.data" in warning
