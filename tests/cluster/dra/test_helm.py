"""These tests run real Helm, with a small chart that installs the DRA driver as NVIDIA's chart does."""

import json

import pytest

from ...lab.api import NAMESPACE, eventually
from ...lab.binaries import HELMS
from ...lab.dra_controller import DAEMON_ACCOUNT
from ...lab.helm import Helm
from ...sampling import sampled
from ..domains import KUBELET_PLUGIN, SLIM, account, busy_pods, calling_as_daemon, owners, start_training
from ..support import condition_of

PASSWORD = "correct-horse-battery"


def chart_objects():
    def manifest(api_version, kind, name, **content):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}

    def workload(kind, name, container, command):
        labels, main = {"app": name}, {"name": container, "image": "dra:{{ .Values.tag }}", "command": command}
        pod = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": "chart", "containers": [main]}}
        return manifest("apps/v1", kind, name, spec={"selector": {"matchLabels": labels}, "template": pod})

    def admin_account(account):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}]
        binding = manifest(
            "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", account, roleRef=role, subjects=subjects
        )
        binding["metadata"]["labels"] = {"lab": "chart"}
        return [manifest("v1", "ServiceAccount", account), binding]

    def device_class(name, kind):
        selector = {
            "cel": {"expression": f"device.attributes['compute-domain.nvidia.com'].?type.orValue('') == '{kind}'"}
        }
        return manifest(
            "resource.k8s.io/v1", "DeviceClass", f"compute-domain-{name}.nvidia.com", spec={"selectors": [selector]}
        )

    return [
        *admin_account("chart"),
        *admin_account(DAEMON_ACCOUNT),
        device_class("daemon", "daemon"),
        device_class("default-channel", "channel"),
        workload("Deployment", "chart-controller", "compute-domain", ["compute-domain-controller"]),
        workload("DaemonSet", "chart-plugin", "gpus", ["bash", "-c", "set -e; gpu-kubelet-plugin -v 4"]),
    ]


@pytest.fixture(params=sampled([(HELMS[0], "secret"), (HELMS[1], "secret"), (HELMS[0], "configmap")]), ids=str)
def helm(request, lab, dra, tmp_path):
    helm = Helm(lab, tmp_path, *request.param)
    lab.add_gpu_nodes(1)
    # This installs the CRDs, which NVIDIA's chart would bring.
    dra(spec=SLIM)
    dra(state="absent", wait=True)
    helm.install("dra", "dra", chart_objects(), {"tag": "1", "password": PASSWORD})
    return helm


def test_account_outlives_the_release_and_passes_to_a_gpu_cluster(helm, lab, api, dra, domain):
    uid = account(api)["uid"]
    preview = domain(state="reconciled", check=True, diff=True)
    assert {change["kind"] for change in preview["changes"]} & {"Secret", "ConfigMap"}
    assert PASSWORD not in json.dumps(preview)
    assert max(len(line) for diff in preview["diff"] for line in (diff["before"] + diff["after"]).splitlines()) < 200
    start_training(lab, domain)
    assert not domain(state="reconciled")["changed"]
    # The chart's controller could start a daemon at any time.
    assert owners(api) == []
    pods = busy_pods(api)

    with calling_as_daemon(lab):
        helm("upgrade", "dra", "chart", "--reuse-values", "--set", "tag=2")
        assert domain(state="reconciled")["changed"]
        blocked = dra(spec=SLIM)
        assert "gpu-operator/chart-" in condition_of(blocked, "OwnedByOther", "dra-driver")["message"]
        assert api.get("DaemonSet", KUBELET_PLUGIN) is None
        assert PASSWORD in helm("get", "values", "dra", "--all")

        assert f"[ServiceAccount] {DAEMON_ACCOUNT}" in helm("uninstall", "dra")
        eventually(lambda: not api.list("Pod", labels="app in (chart-controller,chart-plugin)"), "the chart's pods")
        dra(spec=SLIM, wait=True)

    assert (account(api)["uid"], busy_pods(api), owners(api)) == (uid, pods, ["DaemonSet", "GPUCluster", "Pod"])
    assert api.get("ClusterRoleBinding", DAEMON_ACCOUNT) is None


def test_account_that_no_daemon_needs_goes_after_the_release(helm, api, domain):
    domain(state="reconciled")
    helm("uninstall", "dra")
    assert account(api)

    eventually(lambda: domain(state="reconciled") and not account(api), "the account to go")
    assert api.get("ClusterRole", "compute-domain-daemon") is None
