"""These tests cover the mistakes and the tools that could turn a file without a driver into the defaults."""

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec
from plugins.module_utils._api.problems import ProblemReason, SourceFileError, SpecValidationError
from plugins.module_utils._values.parse import SpecInput, parse
from plugins.module_utils._values.sources import input_from_params, read_pool, read_source

from .reading import problems_in, read, read_input, refusals
from .test_releases import EXTERNAL, OFF, UNREAD, ansible, cluster_api, crossplane, fleet, flux, helmfile, kustomize

POLICY = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\n"
POOL = "apiVersion: nvidia.com/v1alpha1\nkind: NVIDIADriver\n"
TASK = "{kubernetes.core.helm: {chart_ref: nvidia/gpu-operator}}"


def other_tool(settings):
    return f"install: {{chart: gpu-operator, values: {{gfd: {{enabled: true}}}}, {settings}}}"


def play(defaults):
    return f"- module_defaults: {{{defaults}}}\n  tasks: [{TASK}]"


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("text", "path", "reason"),
    [
        (other_tool("valueYamlFiles: [{asset: a}]"), "valueYamlFiles", EXTERNAL),
        (other_tool("valueRef: {name: a}"), "valueRef", EXTERNAL),
        (other_tool("layers: [{path: site.yaml}]"), "layers", EXTERNAL),
        (other_tool("options: {valuesSecret: a}"), "options", EXTERNAL),
        (other_tool("flags: [--values, site]"), "flags", EXTERNAL),
        (play("kubernetes.core.helm: {values_files: [a]}"), "[0].module_defaults.kubernetes.core.helm", UNREAD),
        (
            play("group/kubernetes.core.helm: {values: '{{ a }}'}"),
            "[0].module_defaults.group/kubernetes.core.helm",
            UNREAD,
        ),
        (ansible("") + "  args: {values_files: [a]}", "[0].args", UNREAD),
        (helmfile("", "helmDefaults: {args: [--values=a.yaml]}\n"), "helmDefaults", UNREAD),
        (f"{POLICY}metadata: {{name: a, spec: {OFF}}}", "metadata.spec", UNREAD),
        (f"{POLICY}metadata: {{driver: {{enabled: false}}}}\nspec: {{}}", "metadata.driver", UNREAD),
        (f"{POLICY}metadata: {{labels: {{a: b, spec: {OFF}}}}}", "metadata.labels.spec", UNREAD),
        (flux("").replace("name: a", f"values: {OFF}"), "metadata.values.driver", UNREAD),
        ("helmChart: {chartName: gpu-operator}", "helmChart", EXTERNAL),
        ("kind: Application\nspec: {addon: {chart: gpu-operator, values: {}}}", "spec.addon", EXTERNAL),
    ],
)
def test_values_in_another_place_are_refused(text, path, reason, strict):
    assert refusals(text, strict=strict) == [(path, reason)]


@pytest.mark.parametrize(
    "text",
    [
        f"{POLICY}metadata: {{name: a, uid: b, annotations: {{applied: '{OFF}'}}}}",
        *(wrapper("") for wrapper in (ansible, cluster_api, crossplane, fleet, flux, helmfile, kustomize)),
        "kind: Application\nspec: {sources: [{chart: gpu-operator}]}",
        play("kubernetes.core.helm: {kubeconfig: a.yaml}"),
        helmfile("hooks: [{command: kubectl, args: [apply, -f, a.yaml]}]"),
        flux("kubeConfig: {secretRef: {key: value.yaml}}"),
        cluster_api("clusterSelector: {matchExpressions: [{key: a, values: [b]}]}"),
    ],
)
def test_known_form_without_settings_means_the_defaults(text):
    assert read(text)[0].dump() == read("{}")[0].dump()


@pytest.mark.parametrize(
    ("rest", "path"),
    [("metadata: {name: a, spec: {version: '580'}}", "metadata.spec"), ("spec: {enabled: false}", "enabled")],
)
def test_pool_with_lost_settings_is_refused(rest, path):
    with pytest.raises(SpecValidationError) as caught:
        parse(NvidiaDriverSpec, read_pool(f"{POOL}{rest}".encode(), "file.yaml", ""), strict=False)
    assert [problem.path for problem in caught.value.details] == [path]


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        *((f"{key}: {{enabled: false}}", key) for key in ("Driver", "drivers", "nvidiaDriver", "nvidia-drivers")),
        ("containerToolkit: {enabled: 'no'}", "containerToolkit"),
        ("driver: {enable: false}", "driver.enable"),
        ("toolkit: {disabled: true}", "toolkit.disabled"),
        ("driver:\nenabled: false", "enabled"),
        ("installDrivers: false", "installDrivers"),
    ],
)
def test_unknown_switch_is_refused_in_a_task_but_not_in_a_stored_spec(entry, path):
    text = f"gfd: {{}}\n{entry}"
    assert refusals(text, strict=False) == [(path, ProblemReason.UNKNOWN_FIELD)]
    data = yaml.safe_load(text)
    with pytest.raises(SpecValidationError):
        parse(ClusterPolicySpec, input_from_params({"src": None, "spec": data}, read_source), strict=False)
    spec, warnings = parse(ClusterPolicySpec, SpecInput("stored", data), strict=False)
    assert (spec.driver.enabled, len(warnings)) == (True, 1)


def test_unknown_switch_is_refused_in_the_values_of_a_gpu_cluster():
    given = read_input("gpuCluster: {deployCR: true}\ndriver: {enable: false, nvidiaDriverCRD: {enabled: true}}")
    with pytest.raises(SpecValidationError) as caught:
        parse(ClusterPolicySpec, given.policy_only_values, strict=False)
    assert [problem.path for problem in caught.value.details] == ["driver.enable"]


@pytest.mark.parametrize(
    "entry",
    [
        "Driver: {enabled: true}",
        "driver: {disabled: false}",
        "driver: {rdma: {enable: false}}",
        "driver: {debug: false}",
        "csiDriver: {enabled: false}",
        "validator: {driver: {enabled: false}}",
    ],
)
def test_other_unknown_key_only_warns_if_not_strict(entry):
    spec, warnings = read(f"gfd: {{}}\n{entry}", strict=False)
    assert (spec.driver.enabled, len(warnings)) == (True, 1)


def test_misspelt_switch_suggests_the_switch():
    (problem,) = problems_in("driver: {enable: false}")
    assert problem.suggestion == "driver.enabled"


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("gfd: {}\ndriver.enabled: false", "Nest"),
        (flux("") + f"values: {OFF}", "indentation"),
        (flux("values: null, driver: {enabled: false}"), "indentation"),
        (flux(f"install: {{values: {OFF}}}"), "indentation"),
        (fleet("", f"targetCustomizations: [{{helm: {{values: {OFF}}}}}]"), "helm get values"),
    ],
)
def test_advice_fits_the_mistake(text, term):
    (problem,) = problems_in(text)
    assert term in problem.message


def test_chart_yaml_points_to_its_values():
    with pytest.raises(SourceFileError, match=r"values\.yaml") as caught:
        read("apiVersion: v2\nname: site\ndependencies: [{name: gpu-operator}]", strict=False)
    assert caught.value.reason == ProblemReason.NO_RESOURCE


def test_key_that_holds_the_release_is_no_patch():
    text = f"kind: Application\nspec: {{components: [{{properties: {{chart: gpu-operator, values: {OFF}}}}}]}}"
    assert read(text) == read(OFF)
