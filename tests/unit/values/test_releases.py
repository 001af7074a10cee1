"""These tests find the chart's values in the files of many deployment tools, and lose none of them."""

import json

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import CHART_VERSION, ClusterPolicySpec
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec
from plugins.module_utils._api.problems import ProblemReason, SourceFileError, SpecValidationError
from plugins.module_utils._values.chart_version import pins_other_chart
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import input_from_params, read_pool, read_source

from ...shared import shared
from .reading import problems_in, read, read_input, refusals

EXTERNAL, UNREAD, TEMPLATE = ProblemReason.EXTERNAL_VALUES, ProblemReason.UNREAD_VALUES, ProblemReason.PLACEHOLDER
OFF, ON = "{driver: {enabled: false}}", "{driver: {enabled: true}}"
VALUES_MAP = f"kind: ConfigMap\nmetadata: {{name: v}}\ndata: {{values.yaml: '{OFF}'}}\n"


def fleet(helm, rest=""):
    return f"defaultNamespace: gpus\nhelm: {{chart: gpu-operator, {helm}}}\n{rest}"


def helmfile(release, rest=""):
    return f"{rest}releases:\n- {{name: a, namespace: gpus, chart: nvidia/gpu-operator, {release}}}\n"


def kustomize(chart, rest=""):
    return f"kind: Kustomization\nnamespace: gpus\nhelmCharts:\n- {{name: gpu-operator, {chart}}}\n{rest}"


def cluster_api(spec):
    return f"kind: HelmChartProxy\nspec: {{chartName: gpu-operator, namespace: gpus, {spec}}}\n"


def crossplane(spec):
    return f"kind: Release\nspec:\n  forProvider: {{chart: {{name: gpu-operator}}, namespace: gpus, {spec}}}\n"


def application_set(helm, rest=""):
    source = f"{{chart: gpu-operator, helm: {{{helm}}}}}"
    return (
        "kind: ApplicationSet\nspec:\n"
        "  generators: [{clusters: {values: {a: b}, selector: {matchExpressions: [{key: a, values: [b]}]}}}]\n"
        f"  template:\n    spec: {{source: {source}, destination: {{namespace: gpus}}}}\n{rest}"
    )


def ansible(options):
    return f"- kubernetes.core.helm: {{chart_ref: nvidia/gpu-operator, release_namespace: gpus, {options}}}\n"


def flux(spec, chart="chart: gpu-operator"):
    return (
        f"kind: HelmRelease\nmetadata: {{name: a, namespace: gpus}}\nspec: {{chart: {{spec: {{{chart}}}}}, {spec}}}\n"
    )


WRAPPERS = {
    "Fleet": fleet(f"values: {OFF}"),
    "Fleet with targets that set no values": fleet(
        f"values: {OFF}", "targetCustomizations: [{name: a, clusterSelector: {matchExpressions: [{values: [a]}]}}]"
    ),
    "Fleet without a chart's name": f"namespace: gpus\nhelm: {{values: {OFF}}}",
    "Helmfile": helmfile(f"values: [{ON}, {OFF}]"),
    "Helmfile's set": helmfile(f"set: [{{name: driver.enabled, value: false}}], values: [{ON}]"),
    "Helmfile's anchors": helmfile("<<: *base", f"templates: {{base: &base {{values: [{OFF}]}}}}\n"),
    "Helmfile with another chart's driver": helmfile(f"values: [{OFF}]") + f"- {{chart: a/falco, values: [{ON}]}}\n",
    "Helmsman": "apps:\n  a: {chart: nvidia/gpu-operator, namespace: gpus, set: {driver.enabled: 'false'}}\n"
    "  b: {chart: a/b, valuesFile: b.yaml}",
    "Kustomize": kustomize(f"valuesInline: {OFF}"),
    "Cluster API": cluster_api(f"valuesTemplate: '{OFF}'"),
    "Crossplane": crossplane(f"values: {ON}, set: [{{name: driver.enabled, value: 'false'}}]"),
    "Crossplane's valuesFrom": crossplane("valuesFrom: [{configMapKeyRef: {name: v}}]") + f"---\n{VALUES_MAP}",
    "ApplicationSet": application_set(f"valuesObject: {OFF}"),
    "Ansible's task": ansible(f"values: {OFF}, kubeconfig: /etc/rancher/k3s/k3s.yaml"),
    "Ansible's set_values": ansible("set_values: [{value: 'gfd.args={},driver.enabled=false'}]"),
    "Ansible's playbook": "- hosts: all\n  tasks:\n  - helm: {chart_ref: gpu-operator, namespace: gpus, "
    f"release_values: {OFF}}}",
    "k0s": "kind: ClusterConfig\nspec:\n  extensions:\n    helm:\n      charts:\n"
    f"      - {{chartname: nvidia/gpu-operator, namespace: gpus, values: '{OFF}'}}",
    "Sveltos": "kind: ClusterProfile\nspec:\n  helmCharts:\n"
    f"  - {{chartName: nvidia/gpu-operator, releaseNamespace: gpus, values: '{OFF}'}}",
    "an app of apps": f"gpu-operator: {{chart: gpu-operator, namespace: gpus, values: {OFF}}}",
    "a live HelmRelease": flux(f"values: {OFF}").replace("name: a", f"name: a, annotations: {{applied: '{ON}'}}"),
    "Flux with a dashboard": flux(f"values: {OFF}")
    + "---\nkind: ConfigMap\ndata: {a.json: '{operator: {type: and}, query: {a: b}, labels: {}}'}",
    "another chart's ConfigMap": flux(f"values: {OFF}")
    + "---\n"
    + flux("valuesFrom: [{kind: ConfigMap, name: v}]", "chart: falco")
    + f"---\n{VALUES_MAP}",
}


def saved_forms(text):
    """Return the text as Windows saves it, and as JSON."""
    as_json = "\n---\n".join(json.dumps(document, indent="\t") for document in yaml.safe_load_all(text))
    return [text, text.replace("\n", "\r\n").encode("utf-16"), text.encode("utf-8-sig"), as_json]


@pytest.mark.parametrize("tool", WRAPPERS)
def test_wrapper_reads_like_plain_values(tool):
    forms = saved_forms(WRAPPERS[tool])
    # JSON writes an anchor's content out, so that it appears twice.
    for text in forms[:-1] if "anchors" in tool else forms:
        spec, warnings = read(text)
        assert spec.dump() == read(OFF)[0].dump()
        assert [warning for warning in warnings if "is not applied" not in warning] == []
        assert read_input(text).namespace == "gpus"


@pytest.mark.parametrize("key", ["values.yaml", "gpu"])
def test_config_map_of_values_is_read(key):
    assert read(VALUES_MAP.replace("values.yaml", key)) == read(OFF)


def test_release_of_an_umbrella_chart_is_read_with_a_warning():
    spec, (warning,) = read(flux(f"values: {{falco: {ON}, gpu-operator: {OFF}}}", "chart: platform, version: 1.2.3"))
    assert not spec.driver.enabled
    assert "umbrella" in warning


def test_braces_are_text_only_where_the_tool_does_not_render_them():
    values = "{gfd: {args: ['{{ a }}']}}"
    for text in (fleet(f"values: {values}"), kustomize(f"valuesInline: {values}"), crossplane(f"values: {values}")):
        assert read(text)[0].gfd.args == ["{{ a }}"]
    assert refusals(ansible(f"values: {values}")) == [("values", TEMPLATE)]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("text", "path", "reason"),
    [
        (fleet("valuesFiles: [a.yaml]"), "valuesFiles", EXTERNAL),
        (fleet("valuesFrom: [{secretKeyRef: {name: a}}]"), "valuesFrom", EXTERNAL),
        (fleet("values: {gfd: {args: ['${ .ClusterName }']}}"), "values", TEMPLATE),
        (
            fleet(f"values: {ON}", f"targetCustomizations: [{{helm: {{values: {OFF}}}}}]"),
            "targetCustomizations[0].helm.values.driver",
            UNREAD,
        ),
        (fleet("", "targetCustomizations: [{helm: {valuesFiles: [a]}}]"), "targetCustomizations[0].helm", UNREAD),
        (helmfile(f"values: [a.yaml, {ON}]"), "values", EXTERNAL),
        (helmfile("secrets: [a]"), "secrets", EXTERNAL),
        (helmfile("inherit: [{template: a}]"), "inherit", EXTERNAL),
        (helmfile("set: [{name: a, file: b}]"), "set", EXTERNAL),
        (helmfile("installed: false"), "installed", ProblemReason.INVALID_VALUE),
        (kustomize("valuesFile: a.yaml"), "valuesFile", EXTERNAL),
        (kustomize("additionalValuesFiles: [a]"), "additionalValuesFiles", EXTERNAL),
        (kustomize(f"valuesInline: {OFF}, valuesMerge: merge"), "valuesMerge", EXTERNAL),
        (kustomize("", "patches: [{patch: '- {op: add, path: /spec/driver/enabled}'}]"), "patches[0].patch", UNREAD),
        (cluster_api("valuesTemplate: 'driver: {enabled: {{ .Cluster.a }}}'"), "valuesTemplate", TEMPLATE),
        (cluster_api(f"settings: {OFF}"), "spec.settings.driver", UNREAD),
        (cluster_api("overlay: a.yaml"), "overlay", EXTERNAL),
        (crossplane("set: [{name: a, valueFrom: {secretKeyRef: {name: a}}}]"), "set", EXTERNAL),
        (crossplane("valuesFrom: [{secretKeyRef: {name: v}}]") + "---\nkind: Namespace", "valuesFrom", EXTERNAL),
        (application_set("parameters: [{name: driver.enabled, value: '{{ a }}'}]"), "parameters", TEMPLATE),
        (application_set("", '  templatePatch: "driver:\\n  enabled: {{ .a }}"'), "spec.templatePatch", UNREAD),
        (ansible("values: '{{ gpu_values }}'"), "values", TEMPLATE),
        (ansible("values_files: [a]"), "values_files", EXTERNAL),
        (ansible("reuse_values: true"), "reuse_values", EXTERNAL),
        (ansible("") + "- command: helm upgrade a b --set driver.enabled=false", "[1].command", UNREAD),
        (flux(f"values: {ON}", "chart: ./charts/gpu-operator"), "chart.spec.chart", EXTERNAL),
        (flux(f"value: {OFF}"), "spec.value.driver", UNREAD),
        (flux("") + f"values: {OFF}", "values.driver", UNREAD),
        (flux("") + f"---\n{VALUES_MAP}", "data.values.yaml", UNREAD),
        (flux(f"values: {{values: {OFF}}}"), "values.driver", UNREAD),
        (f"gfd: {{}}\nnvidia: {OFF}", "nvidia.driver", UNREAD),
        (f"gfd: {{}}\nextra: '{OFF}'", "extra", UNREAD),
        ("gfd: {}\ndriver.enabled: false", "driver.enabled", UNREAD),
        ("driver:\n\xa0\xa0enabled: false", "enabled", UNREAD),
        ("gfd: {}\ninclude: [base.yaml]", "include", EXTERNAL),
        (f"gpu-operator: {{gfd: {{}}}}\nnvidia-gpu-operator: {OFF}", "nvidia-gpu-operator", UNREAD),
        ("USER-SUPPLIED VALUES:\n  driver: {enabled: false}", "USER-SUPPLIED VALUES.driver", UNREAD),
        (f"apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nspec: {{spec: {OFF}}}", "spec.driver", UNREAD),
        ("drivr: {enabled: false}", "drivr", ProblemReason.UNKNOWN_FIELD),
        ("global: {}\ningress: {enabled: true}", "ingress", ProblemReason.UNKNOWN_FIELD),
        (flux("") + "---\nkind: HelmRelease\nmetadata: {name: gpu-operator}\nspec: {valuesFrom: [a]}", "spec", UNREAD),
    ],
)
def test_values_that_cannot_be_read_never_give_way_to_the_defaults(text, path, reason, strict):
    assert refusals(text, strict=strict) == [(path, reason)]


@pytest.mark.parametrize(
    ("text", "reason", "mentioned"),
    [
        (f"kind: Addon\nspec:\n  config: {OFF}", ProblemReason.NO_RESOURCE, "spec.config.driver"),
        (flux(f"values: {OFF}", "chart: falco"), ProblemReason.NO_RESOURCE, "spec.values.driver"),
        (helmfile("") + "- {chart: gpu-operator}", ProblemReason.SEVERAL_RESOURCES, "2 and 3"),
        (f"{VALUES_MAP}---\n{VALUES_MAP}", ProblemReason.SEVERAL_RESOURCES, "3 and 7"),
        pytest.param(helmfile("") + "- {chart: a}\n" * 1000, ProblemReason.TOO_MANY_VALUES, "1000", id="many"),
        (VALUES_MAP.replace(OFF, ""), ProblemReason.EMPTY_FILE, "{}"),
        (f"{VALUES_MAP}sops: {{mac: a}}", ProblemReason.ENCRYPTED, "SOPS"),
        ("driver:\n  enabled: {{ .Values.a }}\n", ProblemReason.SYNTAX_ERROR, "Templates"),
    ],
)
def test_file_without_one_readable_set_of_values_says_what_it_holds(text, reason, mentioned):
    with pytest.raises(SourceFileError) as caught:
        read(text, strict=False)
    assert caught.value.reason == reason
    assert mentioned in str(caught.value)


def test_spec_option_with_its_settings_too_deep_is_refused_even_if_not_strict():
    given = input_from_params({"src": None, "spec": {"spec": {"driver": {"enabled": False}}}}, read_source)
    with pytest.raises(SpecValidationError) as caught:
        parse(ClusterPolicySpec, given, strict=False)
    assert [problem.reason for problem in caught.value.details] == [UNREAD]


def test_default_pool_is_refused_with_the_values_that_define_it():
    text = kustomize("valuesFile: a.yaml, valuesInline: {driver: {nvidiaDriverCRD: {enabled: true}}}")
    with pytest.raises(SpecValidationError) as caught:
        parse(NvidiaDriverSpec, read_pool(text.encode(), "file.yaml", ""))
    assert [problem.reason for problem in caught.value.details] == [EXTERNAL]


@pytest.mark.parametrize("entry", ["siteReady: {enabled: true}", "ingress: {port: 80}", "secrets: [a]", "7: a"])
@pytest.mark.parametrize("form", ["{{{}}}", "gpu-operator: {{{}}}", "helm: {{chart: gpu-operator, values: {{{}}}}}"])
def test_foreign_key_gives_a_warning(entry, form):
    spec, (warning,) = read(form.format(f"driver: {{enabled: false}}, {entry}"))
    assert spec.dump() == read(OFF)[0].dump()
    assert entry.partition(":")[0] in warning


@pytest.mark.parametrize(
    "entry",
    [
        "tolkit: {enabled: false}",
        "Toolkit: {enabled: false}",
        "gdf: {}",
        "mgi: {strategy: mixed}",
        "dcgm-exporter: {enabled: false}",
        "containerToolkit: {enabled: false}",
        "gpu-feature-discovery: {enabled: false}",
        "migStrategy: mixed",
        "tolerations: []",
        "nodeSelectors: {a: b}",
        "rollout: {maxParallelUpgrades: 3}",
    ],
)
def test_misspelt_or_misplaced_key_is_refused(entry):
    assert refusals(f"gfd: {{}}\n{entry}") == [(entry.partition(":")[0], ProblemReason.UNKNOWN_FIELD)]


def test_many_foreign_keys_are_refused():
    assert len(refusals("gfd: {}\n" + "".join(f"site{index}: a\n" for index in range(6)))) == 6


def test_key_that_only_defines_an_anchor_is_accepted():
    spec, warnings = read("x-tolerations: &all [{operator: Exists}]\ndaemonsets: {tolerations: *all}")
    assert (spec.daemonsets.tolerations[0].operator, warnings) == ("Exists", [])


def test_constraint_that_rules_out_our_chart_is_a_pin():
    major, minor, _ = CHART_VERSION.removeprefix("v").split(".")
    pins = ["22.9.x", "v24.9.2", "~24.6", "^25.3.0", "<25", "< 25.10.0", ">=23, <=25", "23.3 - 24.9", "24", "24.*"]
    pins += ["23.x || 24.x", f"<{major}.{minor}.0", "v1.9.0-beta", "99.1.0"]
    others = ["", "*", "x", "HEAD", "main", "1a2b3c4", ">=24.9.0", f"{major}.x", f"^{major}.0", f"~{major}.{minor}.3"]
    others += [CHART_VERSION, f"24.x || {major}.x", "<99", "!=24.9.0"]
    assert [constraint for constraint in pins + others if pins_other_chart(constraint)] == pins


@pytest.mark.parametrize(
    "text",
    [
        fleet("version: 24.6"),
        helmfile("version: ~24.6"),
        kustomize("version: v24.6.0"),
        ansible("chart_version: 24.6.x"),
        "kind: Application\nspec: {source: {chart: gpu-operator, targetRevision: 24.6.*, helm: {version: v3}}}",
        "kind: Release\nspec: {forProvider: {chart: {url: 'https://example.com/gpu-operator-v24.6.1.tgz'}}}",
        "kind: HelmRelease\nspec: {chartRef: {kind: OCIRepository, name: gpu-operator}}\n---\n"
        "kind: OCIRepository\nmetadata: {name: gpu-operator}\nspec: {ref: {tag: v24.6.2}}",
    ],
)
def test_pinned_chart_gives_a_warning(text):
    _, (warning,) = read(text)
    assert "24.6" in warning
    assert CHART_VERSION in warning


def public_file(name):
    return shared(f"wild/small/{name}.yaml").read_text()


@pytest.mark.upstream
@pytest.mark.parametrize(
    ("name", "warned"),
    [
        ("fleet-bundle", []),
        ("capi-helmchartproxy", []),
        ("kustomize-helmcharts", []),
        ("values-in-configmap", []),
        ("foreign-key", ["siteReadyMarker"]),
    ],
)
def test_public_file_deploys_no_driver(name, warned):
    for text in saved_forms(public_file(name)):
        spec, warnings = read(text)
        assert not spec.driver.enabled
        assert all(term in warning for term, warning in zip(warned, warnings, strict=True))


@pytest.mark.upstream
def test_public_files_with_old_or_misplaced_keys():
    (problem,) = problems_in(public_file("misplaced-key"))
    assert problem.suggestion == "driver.upgradePolicy.maxParallelUpgrades"
    (warning,) = read(public_file("old-chart-driver-rolling-update"))[1]
    assert "driver.rollingUpdate" in warning
    (warning,) = read_input(public_file("old-chart-pinned-operands")).warnings
    assert "22.9.x" in warning
