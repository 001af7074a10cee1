"""These tests read chart values from Flux, Argo CD and RKE2 resources."""

import json

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.problems import ProblemReason, SourceFileError
from plugins.module_utils._common.data import nested
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._values.chart import from_values
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import read_source
from plugins.module_utils._values.yaml_file import Document, SourceMap

from ...shared import shared

VALUES = "driver:\n  version: 550.120\ngfd:\n  env: [{name: A, value: true}, {name: B, value: '{{ b }}'}]\n"


def indent(text, depth):
    return "".join(f"{' ' * depth}{line}\n" for line in text.splitlines())


def flux(spec_lines):
    return (
        f"kind: HelmRelease\nmetadata: {{name: gpus}}\nspec:\n  chart: {{spec: {{chart: gpu-operator}}}}\n{spec_lines}"
    )


def argo(helm):
    return f"kind: Application\nmetadata: {{name: gpus}}\nspec:\n  source:\n    chart: gpu-operator\n    helm:\n{helm}"


def rke2(spec_lines):
    return f"kind: HelmChart\nmetadata: {{name: gpus}}\nspec:\n  chart: gpu-operator\n{spec_lines}"


def parameters(**values):
    return f"      parameters: {json.dumps([{'name': name, 'value': value} for name, value in values.items()])}\n"


FORMS = {
    "helm get values": f"USER-SUPPLIED VALUES:\n{VALUES}",
    "umbrella": f"other: {{a: b}}\ngpu-operator:\n  enabled: true\n{indent(VALUES, 2)}",
    "Flux": f"kind: HelmRepository\n---\n{flux('  values:' + chr(10) + indent(VALUES, 4))}---\nkind: Namespace\n",
    "Flux with a ConfigMap": flux(
        "  valuesFrom: [{kind: ConfigMap, name: v}]\n  values: {driver: {version: 550.120}}\n"
    )
    + f"---\nkind: ConfigMap\nmetadata: {{name: v}}\ndata:\n  values.yaml: |\n{indent(VALUES.replace('550', '1'), 4)}",
    "Argo's values": argo(f"      values: |\n{indent(VALUES, 8)}"),
    "Argo's valuesObject": argo(f"      valuesObject:\n{indent(VALUES, 8)}"),
    "Argo's parameters": argo(
        f"      values: |\n{indent(VALUES.replace('550', '1').replace('name: A', 'name: Z'), 8)}"
        + parameters(**{"driver.version": "550.120", "gfd.env[0].name": "A"})
    ),
    "Argo's sources": "kind: Application\nspec:\n  sources:\n  - {path: extras, helm: {values: 'a: b'}}\n"
    f"  - chart: gpu-operator\n    helm:\n      values: |\n{indent(VALUES, 8)}",
    "RKE2": rke2(f"  set: {{driver.version: '550.120'}}\n  valuesContent: |-\n{indent(VALUES.replace('550', '1'), 4)}"),
    "RKE2 with a HelmChartConfig": rke2("  valuesContent: 'driver: {version: 1}'\n")
    + f"---\nkind: HelmChartConfig\nmetadata: {{name: gpu-operator}}\nspec:\n  valuesContent: |\n{indent(VALUES, 4)}",
    "a List": f"kind: List\nitems:\n- apiVersion: nvidia.com/v1\n  kind: ClusterPolicy\n  spec:\n{indent(VALUES, 4)}",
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
    assert (plain.driver.version, [variable.value for variable in plain.gfd.env]) == ("550.120", ["true", "{{ b }}"])
    for text, encoding in [
        (FORMS[form], "utf-8"),
        (FORMS[form].replace("\n", "\r\n"), "utf-16"),
        (FORMS[form], "utf-8-sig"),
    ]:
        spec, warnings = read(text, encoding)
        assert (spec.dump(), warnings) == (plain.dump(), [])


def test_parameters_are_read_as_helm_reads_them(read):
    values = {
        r"daemonsets.labels.example\.com/team": "007",
        "gfd.enabled": "false",
        "gfd.args": "{a,b}",
        "mig.strategy": "null",
    }
    spec, _ = read(argo(parameters(**values)))
    assert (spec.daemonsets.labels, spec.gfd.enabled, spec.gfd.args) == ({"example.com/team": "007"}, False, ["a", "b"])


def rejected(read, content, error_type, **options):
    """Return the error that reading `content` raises, after checking that it names the file and holds no secret."""
    with pytest.raises(error_type, match=r"^file\.yaml") as caught:
        read(content, **options)
    assert "s3cr3t" not in str(caught.value)
    return caught.value


def summarize(error):
    return [(problem.line, problem.path, problem.reason) for problem in error.details]


@pytest.mark.parametrize(
    ("content", "line", "path", "reason"),
    [
        ("gfd: {}\nmanager:\n  env: []\n", 2, "manager", ProblemReason.UNKNOWN_FIELD),
        (
            "node-feature-discovery:\n  worker:\n    tolerations:\n    - effect: x\n",
            4,
            "node-feature-discovery.worker.tolerations[0].effect",
            ProblemReason.INVALID_VALUE,
        ),
        (argo("      values: |\n        gfd:\n          enabled: 7\n"), 9, "gfd.enabled", ProblemReason.WRONG_TYPE),
        (argo(parameters(**{"gfd.enabld": "true"})), 7, "gfd.enabld", ProblemReason.UNKNOWN_FIELD),
        (argo(parameters(**{"gfd.args[99999999]": "x"})), 7, "", ProblemReason.INVALID_VALUE),
        (argo(parameters(**{"a." * 200 + "a": "x"})), 7, "", ProblemReason.INVALID_VALUE),
        (argo("      valueFiles: [v.yaml]\n"), 7, "valueFiles", ProblemReason.EXTERNAL_VALUES),
        (argo("").replace("chart: gpu-operator", "path: gpu-operator"), 5, "path", ProblemReason.EXTERNAL_VALUES),
        (flux("").replace("operator}", "operator, valuesFiles: [a]}"), 4, "valuesFiles", ProblemReason.EXTERNAL_VALUES),
        ("gfd: {enabld: !!int x, a: !!float ''}", 1, "gfd.enabld", ProblemReason.UNKNOWN_FIELD),
        (rke2("  valuesContent: text\n"), 5, "", ProblemReason.WRONG_TYPE),
        ("gpu-operator: {}\ndriver: {}\n", 2, "driver", ProblemReason.UNKNOWN_FIELD),
    ],
)
def test_problem_has_its_line_path_and_reason(read, content, line, path, reason):
    assert summarize(rejected(read, content, SpecError))[0] == (line, path, reason)


@pytest.mark.parametrize(
    ("content", "line", "path", "reason", "mentioned"),
    [
        (
            flux("  valuesFrom:\n  - {kind: Secret, name: v}\n"),
            6,
            "valuesFrom",
            ProblemReason.EXTERNAL_VALUES,
            "Secret v.",
        ),
        (rke2("  valuesSecrets: [{name: v}]\n"), 5, "valuesSecrets", ProblemReason.EXTERNAL_VALUES, "Secret v."),
        (
            flux("  values:\n    gfd:\n      args: ['${level}']\n"),
            7,
            "gfd.args[0]",
            ProblemReason.PLACEHOLDER,
            "${level}",
        ),
        ("gfd:\n  version: ${tag:=s3cr3t}\n", 2, "gfd.version", ProblemReason.PLACEHOLDER, "${tag}"),
    ],
)
def test_problem_names_the_secret_or_placeholder_that_holds_the_value(read, content, line, path, reason, mentioned):
    error = rejected(read, content, SpecError)

    assert summarize(error) == [(line, path, reason)]
    assert mentioned in error.details[0].message


def test_wording_of_a_problem_in_a_file(read):
    error = rejected(read, "gfd: {}\nmanager:\n  env: []\n", SpecError)
    assert error.problems == ["line 2: manager: unknown field. Did you mean driver.manager?"]


@pytest.mark.parametrize(
    ("content", "reason", "line", "mentioned"),
    [
        (argo("      values: |\n        a: 1\n        a: 2\n"), ProblemReason.DUPLICATE_KEY, 9, "'a'"),
        (argo("      values: '&a [*a]'\n"), ProblemReason.RECURSIVE_ALIAS, 8, "alias"),
        (f"{flux('')}---\n{argo('')}", ProblemReason.SEVERAL_RESOURCES, 6, "1 and 6"),
        (flux("").replace("gpu-operator", "nginx"), ProblemReason.NO_RESOURCE, 0, "HelmRelease"),
    ],
)
def test_unusable_wrapper_is_rejected_with_its_reason_and_line(read, content, reason, line, mentioned):
    error = rejected(read, content, SourceFileError)

    assert (error.reason, error.line) == (reason, line)
    assert mentioned in str(error)


def test_placeholder_in_free_text_is_kept_with_a_warning(read):
    spec, warnings = read("gfd: {args: ['${HOME}', '${1}']}")

    assert spec.gfd.args == ["${HOME}", "${1}"]
    assert warnings == ["file.yaml, line 1: gfd.args[0]: ${HOME} is not substituted, and is passed on as text."]


def test_escaped_placeholder_in_a_flux_release_is_unescaped(read):
    spec, _ = read(flux("  values: {gfd: {args: ['$${HOME}']}}\n"))
    assert spec.gfd.args == ["${HOME}"]


def test_helm_output_for_a_release_without_values_gives_the_defaults(read):
    assert read("USER-SUPPLIED VALUES:\nnull\n") == read("{}")


def test_values_of_an_older_chart_are_accepted_with_a_warning(read):
    spec, (warning,) = read(
        "global: {imagePullSecrets: [{name: a}]}\nnode-feature-discovery: {enableNodeFeatureApi: true}"
    )

    assert spec.nfd.image_pull_secrets[0].name == "a"
    assert "node-feature-discovery.enableNodeFeatureApi" in warning
    assert "retired" in warning


def real_world_file(name):
    return shared(f"wild/{name}.yaml").read_text()


@pytest.mark.upstream
def test_real_world_flux_release_with_a_misplaced_section(read):
    content = real_world_file("flux-k3s-misindented")

    (problem,) = rejected(read, content, SpecError).details
    assert (problem.line, problem.path, problem.reason) == (45, "manager", ProblemReason.UNKNOWN_FIELD)
    assert problem.suggestion == "driver.manager"

    spec, warnings = read(content, strict=False)
    assert (spec.driver.manager.env, spec.toolkit.env[1].value) == ([], "/run/k3s/containerd/containerd.sock")
    assert warnings[-1] == f"file.yaml, {problem} It is ignored."


@pytest.mark.upstream
def test_real_world_flux_release_with_placeholders(read):
    error = rejected(read, real_world_file("flux-multidoc-substitution"), SpecError, strict=False)

    assert (36, "toolkit.version", ProblemReason.PLACEHOLDER) in summarize(error)
    assert "${gpu_cuda_toolkit_version}" in str(error)


@pytest.mark.upstream
def test_real_world_argo_application(read):
    content = real_world_file("argo-parameters")

    error = rejected(read, content, SpecError)
    assert summarize(error) == [(20, "daemonsets.labels.cg-devx.metadata.owner", ProblemReason.INVALID_VALUE)]

    spec, _ = read(content.replace("<GITOPS_REPOSITORY_NAME>", "a"))
    tolerations = [*spec.daemonsets.tolerations, *spec.nfd.worker.tolerations]
    assert [toleration.key for toleration in tolerations] == ["group-type", "group-type"]
    assert len(spec.daemonsets.labels) == 5


def leaves(value, path=()):
    """Yield the path and the value of everything but a non-empty mapping."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def values_to_try(default):
    if isinstance(default, bool):
        # A flag that has no effect needs no warning while it is false, so true is always tried.
        return [False, True] if default else [True]
    if isinstance(default, int):
        return [default + 1]
    if isinstance(default, list):
        return [["x"]]
    if isinstance(default, dict):
        return [{"x": "y"}]
    return ["x"]


@pytest.mark.upstream
def test_every_chart_value_changes_the_spec_or_is_reported(read):
    """test_nothing_is_ignored.py checks that each field of the spec has an effect in turn."""
    default_spec, _ = read("{}")

    def is_recognised(path, value):
        try:
            spec, warnings = read(json.dumps(nested(path, value)))
        except SpecError as error:
            # Only the key x, which this test made up, may be unknown.
            unknown = [problem for problem in error.details if problem.reason == ProblemReason.UNKNOWN_FIELD]
            return all(problem.path.endswith(".x") for problem in unknown)
        return bool(warnings) or spec.dump() != default_spec.dump()

    chart_values = dict(leaves(yaml.safe_load(shared("upstream/gpu-operator-values.yaml").read_text())))
    ignored = [
        ".".join(path)
        for path, default in chart_values.items()
        if not any(is_recognised(path, value) for value in values_to_try(default))
    ]

    assert len(chart_values) > 200
    # These values configure the default NVIDIADriver, which is not part of the spec.
    assert ignored == [f"driver.nvidiaDriverCRD.{name}" for name in ("deployDefaultCR", "driverType", "nodeSelector")]


@pytest.mark.parametrize(
    ("settings", "driver_types"), [({"deployDefaultCR": False}, []), ({"driverType": "vgpu"}, ["vgpu"])]
)
def test_chart_values_configure_the_default_nvidia_driver(settings, driver_types):
    values = {"driver": {"nvidiaDriverCRD": {"enabled": True, **settings}}}

    pools = from_values(Document(values, SourceMap()), "values").pools

    assert [pool.data["driverType"] for pool in pools] == driver_types
