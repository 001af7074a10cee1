"""These tests run the operator playbook as users do, and check the Deployment that it installs."""

import json

import pytest
import yaml

from plugins.module_utils._ansible import argument_specs

from ...lab import ansible
from ...lab.api import eventually
from ...lab.output import failure_in
from ..operators import NAME, holder
from ..policy.test_install import remove_crd
from ..support import EXPORTER, FEW_OPERANDS, Module, condition_of, may

OPERATOR = "gpufleet.nvidia.operator"
FILES = ansible.ROOT / "roles/operator/files"
_FILES = {"rules": "prometheus-rule.yml", "dashboard": "dashboard.json"}
_KINDS = ("Deployment", "Service", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


@pytest.fixture
def deploy(lab):
    module = Module("_operator", lab)
    yield module
    module(deployment={}, state="absent")


@pytest.fixture
def prometheus_operator(api):
    """Install stand-ins for the Prometheus Operator's CRDs."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    names = {f"{kind.lower()}s.monitoring.coreos.com": kind for kind in ("ServiceMonitor", "PrometheusRule")}
    for name, kind in names.items():
        plural, _, group = name.partition(".")
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        api.create("CustomResourceDefinition", name, spec=spec)
        eventually(lambda name=name: "Established" in str(api.get("CustomResourceDefinition", name)["status"]))
    yield
    for name in names:
        remove_crd(api, name)


def installed_namespaces(api):
    """Return the namespace of each of the operator's objects, which is None for a cluster-scoped one."""
    return [obj["metadata"].get("namespace") for kind in _KINDS for obj in api.list(kind, "", f"app={NAME}")]


def test_a_job_with_a_surveys_answers_stores_the_spec_and_ends_in_time(api, playbook):
    answers = {"operator_duration": "2", "operator_listen_port": "0", "operator_namespace": "", "operator_context": ""}
    printed = playbook(OPERATOR, "-e", json.dumps({**answers, "operands_spec": FEW_OPERANDS}))
    assert (" leading, as " in printed, "stopped after" in printed, "/metrics" in printed) == (True, True, False)
    assert (bool(api.get("DaemonSet", EXPORTER)), holder(api)) == (True, None)


def test_the_deployment_is_previewed_installed_and_removed(lab, api, deploy, playbook, prometheus_operator):
    lab.add_gpu_nodes(1)
    mode = (OPERATOR, "-e", "operator_mode=deployment operator_image=registry.example.com/operator:1")
    mode += ("-e", "operator_quarantine=true operator_quarantine_limit=10% operator_docs_url=https://example.com/d/")
    mode += ("-e", "operator_monitoring_labels='release: prom'")
    with lab.audit() as requests:
        preview = playbook(*mode, "--check")
    assert (f"create Deployment {NAME}" in preview, "quarantine: nothing" in preview, requests.writes) == (
        True,
        True,
        [],
    )

    assert "changed=1" in playbook(*mode)
    assert api.get("Deployment", NAME)["status"]["readyReplicas"] == 1
    variables = json.loads(api.get("Deployment", NAME)["spec"]["template"]["spec"]["containers"][0]["args"][1])
    assert variables.items() >= {"operator_quarantine": True, "operator_quarantine_limit": "10%"}.items()
    monitor, rule, service = (api.get(kind, NAME) for kind in ("ServiceMonitor", "PrometheusRule", "Service"))
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert {obj["metadata"]["labels"]["release"] for obj in (monitor, rule)} == {"prom"}
    files = {name: (FILES / file).read_text().rstrip() for name, file in _FILES.items()}
    published = files["rules"].replace("runbook_url: docs/", "runbook_url: https://example.com/d/")
    assert rule["spec"] == yaml.safe_load(published)["spec"]
    assert api.get("ConfigMap", f"{NAME}-dashboard")["data"] == {"gpufleet.json": files["dashboard"]}
    same = {"image": "registry.example.com/operator:1", "quarantine": True, "quarantine_limit": "10%", "files": files}
    same |= {"docs_url": "https://example.com/d", "monitoring_labels": {"release": "prom"}}
    assert not deploy(deployment=same)["changed"]
    changes = deploy(deployment=same | {"monitoring": False})["changes"]
    assert {change["kind"] for change in changes} == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert {change["action"] for change in changes} == {"delete"}
    for verb, resource, namespace in [
        ("get", "secrets", "gpu-operator"),
        ("create", "configmaps", "default"),
        ("delete", "pods", "default"),
        ("delete", "nodes", ""),
        ("escalate", "clusterroles", ""),
    ]:
        assert not may(api, NAME, verb, resource, namespace)

    deploy(deployment={"image": "x", "lease_namespace": "default"})
    assert "kube-system" not in installed_namespaces(api)
    deploy(deployment={}, state="absent")
    assert (installed_namespaces(api), api.list("Pod")) == ([], [])


def test_the_pod_takes_a_users_settings_as_text_and_explains_a_wait(lab, api, deploy):
    lab.add_gpu_nodes(1)
    template = {"metadata": {"labels": {"app": "mine", "team": "a"}}, "spec": {"nodeSelector": {"a": "b"}}}
    given = {"image": "x", "environment": {"A": "$(HOME) {{ x }}"}, "pod_template": template, "replicas": "2"}
    result = deploy.until_reason("Unschedulable", deployment=given)

    stored = api.get("Deployment", NAME)["spec"]["template"]
    first = result["conditions"][0]
    assert (first["subject"], first["retryable"], "0/2" in result["reasons"][0]) == ("operator", True, True)
    assert stored["metadata"]["labels"].items() >= {"app": NAME, "team": "a"}.items()
    assert {"name": "A", "value": "$$(HOME) {{ x }}"} in stored["spec"]["containers"][0]["env"]


def test_a_foreign_object_or_bad_input_is_refused_and_nothing_is_installed(lab, api, policy, deploy):
    policy(spec=FEW_OPERANDS)
    api.create("Service", NAME, spec={"ports": [{"port": 1}]})
    conflict = condition_of(deploy.fails("OwnedByOther", deployment={"image": "x"}), "OwnedByOther")
    assert conflict["subject"] == f"Service gpu-operator/{NAME}"
    for given, reason, named in [
        ({}, "InvalidInput", "operator_image"),
        ({"image": "x", "namespace": "other"}, "ImmutableField", "gpu-operator"),
        ({"image": "x", "listen_port": 0}, "InvalidInput", "operator_listen_port"),
        ({"image": "x", "quarantine_limit": "many"}, "InvalidInput", "operator_quarantine_limit"),
        ({"image": "x", "monitoring_labels": {"a b": "c"}}, "InvalidInput", "operator_monitoring_labels"),
        ({"image": "x", "resources": {"limit": {}}}, "InvalidInput", "operator_resources"),
        ({"image": "x", "pod_template": {"spec": {"containers": []}}}, "InvalidInput", "operator_pod_template"),
    ]:
        assert named in deploy.fails(reason, deployment=given)["msg"]
    assert installed_namespaces(api) == []


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ("operator_state=absent", "operator_mode"),
        ("operator_mode=deployment operator_duration=60", "operator_mode=foreground"),
        ("operator_mode=systemd operator_hosts=nobody", "operator_hosts"),
    ],
)
def test_variables_that_would_be_ignored_are_refused(playbook, variables, named):
    assert named in failure_in(playbook(OPERATOR, "-e", variables, fails=True))


def test_replays_documentation_matches_its_options_and_its_example_runs(collections, play, tmp_path):
    page = ansible.documentation("gpufleet.nvidia.replay", collections)
    assert ansible.traits(page["doc"]["options"]) == ansible.traits(argument_specs.REPLAY_ARGS["argument_spec"])
    assert " idle" in play(yaml.safe_load(page["examples"]))


def test_role_goes_to_the_cluster_of_module_defaults_or_of_operands_kubeconfig(lab, play):
    role = {"import_role": {"name": "gpufleet.nvidia.operator"}}
    by_defaults = {"module_defaults": {"group/gpufleet.nvidia.cluster": {"kubeconfig": lab.kubeconfig}}}
    by_variable = {"vars": {"operands_kubeconfig": lab.kubeconfig}}

    for choice in (by_defaults, by_variable):
        assert play([role | choice], "--check", KUBECONFIG="/nonexistent").count(f"server {lab.plane.host}") == 1
