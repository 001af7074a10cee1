"""The chart's values inside what installs it."""

import json
import re

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._values.chart import from_values
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import read_source
from plugins.module_utils._values.yaml_file import Document, SourceMap

from ..shared import shared

VALUES = "driver:\n  version: 550.120\ngfd:\n  env: [{name: A, value: true}, {name: B, value: '{{ b }}'}]\n"


def block(text, depth):
    return "".join(f"{' ' * depth}{line}\n" for line in text.splitlines())


def flux(rest):
    return f"kind: HelmRelease\nmetadata: {{name: gpus}}\nspec:\n  chart: {{spec: {{chart: gpu-operator}}}}\n{rest}"


def argo(helm):
    return f"kind: Application\nmetadata: {{name: gpus}}\nspec:\n  source:\n    chart: gpu-operator\n    helm:\n{helm}"


def rancher(rest):
    return f"kind: HelmChart\nmetadata: {{name: gpus}}\nspec:\n  chart: gpu-operator\n{rest}"


def parameters(**named):
    return f"      parameters: {json.dumps([{'name': name, 'value': value} for name, value in named.items()])}\n"


FORMS = {
    "helm get values": f"USER-SUPPLIED VALUES:\n{VALUES}",
    "umbrella": f"other: {{a: b}}\ngpu-operator:\n  enabled: true\n{block(VALUES, 2)}",
    "Flux": f"kind: HelmRepository\n---\n{flux('  values:' + chr(10) + block(VALUES, 4))}---\nkind: Namespace\n",
    "Flux with a ConfigMap": flux(
        "  valuesFrom: [{kind: ConfigMap, name: v}]\n  values: {driver: {version: 550.120}}\n"
    )
    + f"---\nkind: ConfigMap\nmetadata: {{name: v}}\ndata:\n  values.yaml: |\n{block(VALUES.replace('550', '1'), 4)}",
    "Argo's values": argo(f"      values: |\n{block(VALUES, 8)}"),
    "Argo's valuesObject": argo(f"      valuesObject:\n{block(VALUES, 8)}"),
    "Argo's parameters": argo(
        f"      values: |\n{block(VALUES.replace('550', '1').replace('name: A', 'name: Z'), 8)}"
        + parameters(**{"driver.version": "550.120", "gfd.env[0].name": "A"})
    ),
    "Argo's sources": "kind: Application\nspec:\n  sources:\n  - {path: extras, helm: {values: 'a: b'}}\n"
    f"  - chart: gpu-operator\n    helm:\n      values: |\n{block(VALUES, 8)}",
    "RKE2": rancher(
        f"  set: {{driver.version: '550.120'}}\n  valuesContent: |-\n{block(VALUES.replace('550', '1'), 4)}"
    ),
    "RKE2 with a HelmChartConfig": rancher("  valuesContent: 'driver: {version: 1}'\n")
    + f"---\nkind: HelmChartConfig\nmetadata: {{name: gpu-operator}}\nspec:\n  valuesContent: |\n{block(VALUES, 4)}",
    "a List": f"kind: List\nitems:\n- apiVersion: nvidia.com/v1\n  kind: ClusterPolicy\n  spec:\n{block(VALUES, 4)}",
}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", **options):
        (tmp_path / "file").write_bytes(content.encode(encoding))
        return parse(ClusterPolicySpec, read_source(str(tmp_path / "file"), "file.yaml"), **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_plain_values(read, form):
    plain, _ = read(VALUES)
    assert (plain.driver.version, [one.value for one in plain.gfd.env]) == ("550.120", ["true", "{{ b }}"])
    for text, encoding in [
        (FORMS[form], "utf-8"),
        (FORMS[form].replace("\n", "\r\n"), "utf-16"),
        (FORMS[form], "utf-8-sig"),
    ]:
        spec, warnings = read(text, encoding)
        assert (spec.dump(), warnings) == (plain.dump(), [])


def test_parameters_are_read_as_helm_reads_them(read):
    named = {
        r"daemonsets.labels.example\.com/team": "007",
        "gfd.enabled": "false",
        "gfd.args": "{a,b}",
        "mig.strategy": "null",
    }
    spec, _ = read(argo(parameters(**named)))
    assert (spec.daemonsets.labels, spec.gfd.enabled, spec.gfd.args) == ({"example.com/team": "007"}, False, ["a", "b"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("gfd: {}\nmanager:\n  env: []\n", "line 2: manager: unknown field. Did you mean driver.manager?"),
        (
            "node-feature-discovery:\n  worker:\n    tolerations:\n    - effect: x\n",
            "line 4: node-feature-discovery.worker",
        ),
        (argo("      values: |\n        a: 1\n        a: 2\n"), "line 9: the key 'a' is repeated"),
        (argo("      values: |\n        gfd:\n          enabled: 7\n"), "line 9: gfd.enabled: must be true or false"),
        (argo(parameters(**{"gfd.enabld": "true"})), "line 7: gfd.enabld: unknown field"),
        (argo(parameters(**{"gfd.args[99999999]": "x"})), "line 7: the parameter's name is wrong"),
        (argo(parameters(**{"a." * 200 + "a": "x"})), "line 7: the parameter's name is wrong"),
        (argo("      valueFiles: [v.yaml]\n"), "line 7: valueFiles: those values are in other files"),
        (argo("").replace("chart: gpu-operator", "path: gpu-operator"), "line 5: path: the values in that directory"),
        (flux("").replace("gpu-operator}", "gpu-operator, valuesFiles: [a]}"), "line 4: valuesFiles: those values"),
        ("a: !!bool [1]", "line 1: expected a scalar"),
        ("gfd: {enabld: !!int x, a: !!float ''}", "line 1: gfd.enabld: unknown field"),
        (argo("      values: '&a [*a]'\n"), "contains itself"),
        (flux("  valuesFrom:\n  - {kind: Secret, name: v}\n"), "line 6: valuesFrom: values are held in the Secret v."),
        (flux("  values:\n    gfd:\n      args: ['${level}']\n"), "line 7: gfd.args[0]: ${level} is a placeholder"),
        ("gfd:\n  version: ${tag:=s3cr3t}\n", "line 2: gfd.version: ${tag} is a placeholder"),
        (rancher("  valuesSecrets: [{name: v}]\n"), "line 5: valuesSecrets: values are held in the Secret v."),
        (rancher("  valuesContent: text\n"), "line 5: the values must be one mapping"),
        ("gpu-operator: {}\ndriver: {}\n", "line 2: driver: it stands beside gpu-operator"),
        (f"{flux('')}---\n{argo('')}", "at lines 1 and 6. Keep one"),
        (flux("").replace("gpu-operator", "nginx"), "holds only HelmRelease"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_file_the_line_and_the_cause(read, content, words):
    with pytest.raises(FleetError, match=r"^file\.yaml") as caught:
        read(content)
    assert words in str(caught.value)
    assert "s3cr3t" not in str(caught.value)


def test_placeholder_in_free_text_stays_text_unless_flux_would_fill_it(read):
    spec, warnings = read("gfd: {args: ['${HOME}', '${1}']}")
    assert (spec.gfd.args, warnings) == (
        ["${HOME}", "${1}"],
        ["file.yaml, line 1: gfd.args[0]: ${HOME} is not filled in, and stays text."],
    )
    assert read(flux("  values: {gfd: {args: ['$${HOME}']}}\n"))[0].gfd.args == ["${HOME}"]


def test_what_helm_prints_for_a_default_or_an_older_install(read):
    assert read("USER-SUPPLIED VALUES:\nnull\n") == read("{}")
    spec, (warning,) = read(
        "global: {imagePullSecrets: [{name: a}]}\nnode-feature-discovery: {enableNodeFeatureApi: true}"
    )
    assert (spec.nfd.image_pull_secrets[0].name, "NFD has retired them" in warning) == ("a", True)


def wild(name):
    return shared(f"wild/{name}.yaml").read_text()


def test_wild_flux_release_with_a_misplaced_section(read):
    with pytest.raises(FleetError, match=r"line 45: manager: unknown field\. Did you mean driver\.manager"):
        read(wild("flux-k3s-misindented"))
    spec, warnings = read(wild("flux-k3s-misindented"), strict=False)
    assert (spec.driver.manager.env, spec.toolkit.env[1].value) == ([], "/run/k3s/containerd/containerd.sock")
    assert "It is ignored." in warnings[-1]


def test_wild_flux_release_with_placeholders(read):
    with pytest.raises(FleetError, match=r"line 36: toolkit\.version: \$\{gpu_cuda_toolkit_version\} is a placeholder"):
        read(wild("flux-multidoc-substitution"), strict=False)


def test_wild_argo_application(read):
    with pytest.raises(FleetError, match=r"(?s)1 problem.*line 20: daemonsets\.labels\.cg-devx\.metadata\.owner"):
        read(wild("argo-parameters"))
    spec, _ = read(wild("argo-parameters").replace("<GITOPS_REPOSITORY_NAME>", "a"))
    assert [one.key for one in (*spec.daemonsets.tolerations, *spec.nfd.worker.tolerations)] == ["group-type"] * 2
    assert len(spec.daemonsets.labels) == 5


def test_every_value_of_the_chart_has_a_place_or_is_warned_of(read):
    """That each field of the spec has an effect is tested apart."""

    def leaves(value, path=()):
        if isinstance(value, dict) and value:
            return [leaf for key, item in value.items() for leaf in leaves(item, (*path, key))]
        return [(path, value)]

    def attempt(path, value):
        for key in reversed(path):
            value = {key: value}
        try:
            spec, warnings = read(json.dumps(value))
        except FleetError as error:
            return not re.search(r"(?<!\.x): unknown field", str(error))
        return bool(warnings) or spec.dump() != read("{}")[0].dump()

    chart = leaves(yaml.safe_load(shared("upstream/gpu-operator-values.yaml").read_text()))
    others = {bool: lambda old: not old, int: lambda old: old + 1, list: lambda _: ["x"], dict: lambda _: {"x": "y"}}
    # A switch that does nothing needs no warning while it is off.
    tries = ((path, [others.get(type(old), lambda _: "x")(old), *[True] * (old is True)]) for path, old in chart)
    ignored = [".".join(path) for path, values in tries if not any(attempt(path, value) for value in values)]

    assert len(chart) > 200
    # These shape the default pool, which is no part of the spec.
    assert ignored == [f"driver.nvidiaDriverCRD.{name}" for name in ("deployDefaultCR", "driverType")]
    pools = (
        from_values(Document({"driver": {"nvidiaDriverCRD": {"enabled": True, **choice}}}, SourceMap()), "values").pools
        for choice in ({"deployDefaultCR": False}, {"driverType": "vgpu"})
    )
    assert [[pool.data["driverType"] for pool in found] for found in pools] == [[], ["vgpu"]]
