"""These tests cover OpenShift (with stand-in CRDs), distributions with their own containerd, Pod Security and VMs."""

import re

import pytest

from ...lab.api import NAMESPACE
from ...lab.lab import JOBS
from ...lab.machines import NFD, add_node
from ...shared import shared
from ..support import (
    DRIVER,
    EXPORTER,
    FEW_OPERANDS,
    SLIM,
    changed,
    condition_of,
    drivers,
    env_of,
    node_labels,
    pod_spec,
)

SCC, RHCOS = "SecurityContextConstraints", "418.94.202501221327-0"
TOOLKIT, VFIO = "nvidia-container-toolkit-daemonset", "nvidia-vfio-manager"


@pytest.fixture
def openshift(lab, api):
    lab.add_namespace("openshift")
    with api.stand_ins("ClusterVersion", "Proxy", "ImageStream", SCC):
        history = [{"state": "Partial", "version": "4.19.1"}, {"state": "Completed", "version": "4.18.3"}]
        api.create("ClusterVersion", "version", status={"history": history})
        api.create(
            "ImageStream",
            "driver-toolkit",
            "openshift",
            spec={"tags": [{"name": RHCOS, "from": {"name": "toolkit@sha256:" + "a" * 64}}]},
        )
        api.create("Proxy", "cluster", spec={"httpsProxy": "http://proxy:3128", "trustedCA": {"name": "ca"}})
        for name, version in (("gpu-0", RHCOS), ("gpu-1", "418.94.1-0")):
            labels = {f"{NFD}system-os_release.OSTREE_VERSION": version}
            add_node(api, name, os_id="rhcos", os_version="4.18", runtime="cri-o://1.31", labels=labels)
        yield


def test_install_upgrade_and_uninstall_on_openshift(openshift, lab, api, policy):
    spec = {"dcgmExporter": {"serviceAccount": {"name": "metrics"}}}
    missing_key = condition_of(policy(spec={}), "NotFound", "driver")["message"]
    assert all(name in missing_key for name in ("gpu-operator-trusted-ca", "ca-bundle.crt"))
    api.patch("ConfigMap", "gpu-operator-trusted-ca", {"data": {"ca-bundle.crt": "injected"}})
    api.patch(SCC, EXPORTER, {"users": [*api.get(SCC, EXPORTER)["users"], "somebody"]})

    policy(spec=spec, wait=True)

    assert api.get(SCC, EXPORTER)["users"] == ["somebody", "system:serviceaccount:gpu-operator:metrics"]
    assert api.get(SCC, "nvidia-driver")["users"] == ["system:serviceaccount:gpu-operator:nvidia-driver"]
    assert api.get("RoleBinding", "prometheus-k8s")["subjects"][0]["namespace"] == "openshift-monitoring"
    assert api.get("Namespace", NAMESPACE)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
    installer, toolkit = pod_spec(api, f"{DRIVER}-{RHCOS}")["containers"]
    assert (installer["args"], toolkit["image"][:15]) == (["nv-ctr-run-with-dtk"], "toolkit@sha256:")
    assert {"OPENSHIFT_VERSION": "4.18", "https_proxy": "http://proxy:3128"}.items() < env_of(
        api, f"{DRIVER}-{RHCOS}"
    ).items()
    assert env_of(api, f"{DRIVER}-418.94.1-0")["RHCOS_IMAGE_MISSING"] == "true"
    assert (set(drivers(api).values()), env_of(api, TOOLKIT)["RUNTIME"]) == ({"595.91.07-rhcos4.18"}, "crio")
    with lab.audit() as requests:
        policy(spec=spec)
    assert {event["verb"] for event in requests} == {"get", "list"}

    api.patch("ClusterVersion", "version", {"status": {"history": [{"state": "Completed", "version": "4.19.1"}]}})
    assert policy(spec=spec)["impact"]["upgrades"] == []
    assert policy(spec={"operator": {"use_ocp_driver_toolkit": False}}, check=True)["impact"]["upgrades"] == [
        "gpu-0",
        "gpu-1",
    ]
    policy(state="absent", wait=True)
    assert api.names(SCC) == set()
    assert "pod-security" not in str(api.get("Namespace", NAMESPACE)["metadata"]["labels"])


@pytest.mark.parametrize(
    ("node", "config", "socket"),
    [
        (
            {"kubelet": "v1.33.1+k3s1", "runtime": "containerd://2.0.5-k3s1"},
            "/var/lib/rancher/k3s/agent/etc/containerd",
            "/run/k3s/containerd",
        ),
        (
            {"kubelet": "v1.33.1+rke2r1", "runtime": "containerd://2.0.5-k3s1"},
            "/var/lib/rancher/rke2/agent/etc/containerd",
            "/run/k3s/containerd",
        ),
        (
            {"labels": {"microk8s.io/cluster": "true"}},
            "/var/snap/microk8s/current/args",
            "/var/snap/microk8s/common/run",
        ),
        ({"kubelet": "v1.33.1+k3s1"}, "/etc/containerd", "/run/containerd"),
        ({"kubelet": "v1.33.1+k3s1", "runtime": "docker://27.1"}, "/etc/docker", "/var/run"),
    ],
    ids=["k3s", "RKE2", "MicroK8s", "k3s with the host's containerd", "k3s with Docker"],
)
def test_runtime_is_found_where_the_distribution_keeps_it(api, policy, node, config, socket):
    add_node(api, "gpu-0", **node)
    spec = {**FEW_OPERANDS, "toolkit": {}}

    def toolkit_yaml(spec):
        diffs = policy(spec=spec, check=True, diff=True)["diff"]
        (text,) = (diff["after"] for diff in diffs if diff["after_header"].endswith(TOOLKIT))
        return text

    detected = toolkit_yaml(spec)
    assert f"path: {config}\n" in detected
    assert f"path: {socket}\n" in detected
    overridden = toolkit_yaml({**spec, "toolkit": {"env": [{"name": "RUNTIME_CONFIG", "value": "/mine/x"}]}})
    assert "path: /mine\n" in overridden


def test_pod_security_labels_are_set_and_the_earlier_ones_are_restored(lab, api, policy):
    enforce = "pod-security.kubernetes.io/enforce"
    lab.add_namespace(NAMESPACE)
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {enforce: "baseline"}}})
    try:
        policy(spec={**FEW_OPERANDS, "psa": {"enabled": True}})
        assert api.get("Namespace", NAMESPACE)["metadata"]["labels"][enforce] == "privileged"
        policy(spec=FEW_OPERANDS)
        labels = api.get("Namespace", NAMESPACE)["metadata"]["labels"]
        assert {key: value for key, value in labels.items() if "pod-security" in key} == {enforce: "baseline"}
    finally:
        api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {enforce: None}}})


def test_no_gpu_is_taken_from_a_job_or_a_virtual_machine(lab, api, policy):
    lab.add_gpu_nodes(1)
    spec = {**SLIM, "sandboxWorkloads": {"enabled": True}}
    policy(spec=spec, wait=True)
    lab.start_job("trainer", "gpu-0")
    api.label("gpu-0", {"nvidia.com/gpu.workload.config": "vm-passthrough"})

    assert "team-a/trainer" in condition_of(policy(spec=spec), "GpusInUse", "driver")["message"]
    api.delete_all("Pod", JOBS)
    policy(spec=spec, wait=True)
    assert len(lab.pods("nvidia-sandbox-device-plugin-daemonset")) == 1
    assert "gpufleet.nvidia/driver-pool" not in node_labels(api, "gpu-0")

    machine = {"name": "compute", "image": "vm", "resources": {"limits": {"nvidia.com/GA102GL_A10": "1"}}}
    lab.start_job("vm", "gpu-0", containers=[machine])
    newer = {**spec, "vfioManager": {"version": "v1"}}
    held = policy(spec=newer)
    assert "team-a/vm" in condition_of(held, "GpusInUse", "vfio-manager")["message"]
    assert changed(held, "DaemonSet") == set()
    assert "team-a/vm" in policy.fails("GpusInUse", state="absent")["msg"]
    api.label("gpu-0", {"nvidia.com/gpu.workload.config": "container"})
    assert condition_of(policy(spec=spec), "GpusInUse", "driver")["nodes"] == ["gpu-0"]
    assert node_labels(api, "gpu-0")["nvidia.com/gpu.deploy.vfio-manager"] == "true"


def test_operand_runs_only_where_and_how_its_own_settings_say(lab, api, policy, upgrade):
    for name, team in (("gpu-0", "a"), ("gpu-1", "b")):
        add_node(api, name, labels={"team": team})
    in_a = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "team", "operator": "In", "values": ["a"]}]}]}
    exporter = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": in_a}},
        "tolerations": [{"key": "mine", "operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
        "securityContext": {"runAsUser": 7},
        "podPatch": {
            "hostNetwork": True,
            "containers": [{"name": EXPORTER, "env": [{"name": "A", "value": "b"}]}, {"name": "typo"}],
        },
    }
    spec = {
        **SLIM,
        "dcgmExporter": exporter,
        "validator": {"nodeSelector": {"team": "a"}},
    }

    result = policy(spec=spec, wait=True)

    (pod,) = (obj["spec"] for obj in api.list("Pod", labels=f"app={EXPORTER}"))
    assert (pod["nodeName"], pod["hostNetwork"], pod["priorityClassName"]) == ("gpu-0", True, "system-cluster-critical")
    assert (pod["containers"][0]["securityContext"]["runAsUser"], env_of(api, EXPORTER)["A"]) == (7, "b")
    assert {"mine", "nvidia.com/gpu"} < {toleration["key"] for toleration in pod["tolerations"]}
    (warning,) = result["warnings"]
    assert all(name in warning for name in ("dcgmExporter.podPatch", "typo"))
    assert not policy(spec=spec)["changed"]
    refused = policy.fails("ApiError", spec={**spec, "validator": {"podPatch": {"hostNetwrk": True}}})
    assert "hostNetwrk" in refused["msg"]
    assert not refused["changed"]

    # A driver leaves a node only through an upgrade.
    trainer = lab.add_trainer("trainer", "gpu-1")
    narrowed = policy(spec={**spec, "driver": {"nodeSelector": {"team": "a"}}})
    assert (narrowed["impact"]["evictions"], len(drivers(api))) == ([trainer], 2)
    with lab.history() as history:
        upgrade()
    assert (history.restarts, history.victims, list(drivers(api))) == (["gpu-1"], [], ["gpu-0"])


def spec_or_file(spec, path):
    """Run a test with `spec`, and in `make test-upstream` with the user's file at `path` too."""
    sources = [
        pytest.param(lambda: {"spec": spec}, id="spec"),
        pytest.param(lambda: {"src": str(shared(path))}, id="file", marks=pytest.mark.upstream),
    ]
    return pytest.mark.parametrize("source", sources)


@spec_or_file({"driver": {"kernelModuleType": "proprietary"}}, "wild/aks-tainted-pool.yaml")
def test_modules_that_cannot_drive_the_gpus_are_warned_of(lab, policy, source):
    lab.add_gpu_nodes(1, labels={"nvidia.com/gpu.family": "blackwell"})
    warnings = policy(**source(), check=True)["warnings"]
    (warning,) = (warning for warning in warnings if "gpu-0" in warning and "kernelModuleType" in warning)
    assert all(value in warning for value in ("proprietary", "auto"))


@spec_or_file(
    {
        "operator": {"use_ocp_driver_toolkit": True},
        "vfioManager": {"enabled": True},
        "sandboxDevicePlugin": {"enabled": True},
    },
    "wild/openshift-clusterpolicy.yaml",
)
def test_openshifts_usual_policy_gets_no_sandbox_operand_and_a_warning_about_openshift(lab, policy, source):
    lab.add_gpu_nodes(1)
    preview = policy(**source(), check=True)
    assert any("OpenShift" in warning for warning in preview["warnings"])
    created = {name for _, _, name in changed(preview, "DaemonSet")}
    assert DRIVER in created
    assert [name for name in created if re.search("sandbox|vfio|vgpu|cc-", name)] == []
