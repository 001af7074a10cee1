"""These tests cover an API server that is busy, broken, down or denies access, and each form of credentials."""

import json
import random
import re
from itertools import cycle
from unittest.mock import Mock

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._engine.plan import Plan, patch_step
from plugins.module_utils._engine.reconcile import reconcile
from plugins.module_utils._k8s import client, live_snapshot
from plugins.module_utils._k8s.connection import connect
from plugins.module_utils._k8s.options import ConnectionOptions
from plugins.module_utils._rollout.budget import lease_key

from ...lab.api import eventually
from ...lab.control_plane import reserve_port
from ...lab.proxy import DROP, DROP_REPLY, faulty_proxy
from ..operators import PERMISSION_DENIED, details_of
from ..support import DRIVER_ONLY, EXPORTER, FEW_OPERANDS, SLIM, before_each_write, condition_of, ours


def test_install_and_uninstall_get_through_every_kind_of_fault(lab, api, policy):
    lab.add_gpu_nodes(1)
    faults = [(429, {"Retry-After": "0"}), (500, {}), (502, {}), (503, {}), (504, {}), DROP, DROP_REPLY]
    chance, upcoming, injected = random.Random(1), cycle(faults), []

    def fault(method, _path):
        if chance.random() < (0.1 if method == "GET" else 0.4):
            injected.append(next(upcoming))
            return injected[-1]
        return None

    with faulty_proxy(lab, fault) as host:
        assert policy(spec=SLIM, host=host, wait=True, api_timeout=120)["ready"]
        assert not policy(spec=SLIM)["changed"]
        assert policy(state="absent", host=host, api_timeout=120)["ready"]

    assert len(injected) >= len(faults)
    assert ours(api) == set()


def test_backoff_grows_and_retry_after_is_honoured(lab, policy, monkeypatch):
    pauses = []
    monkeypatch.setattr(client, "time", Mock(wraps=client.time, sleep=pauses.append))
    answers = [(503, {}), (503, {}), (503, {}), (429, {"Retry-After": "7"})]

    with faulty_proxy(lab, lambda _, path: answers.pop(0) if "/nodes" in path and answers else None) as host:
        policy(state="reconciled", host=host)

    assert 0 < pauses[0] < pauses[1] < pauses[2] < pauses[3] == 7
    assert "429" in policy.progress[1]


def test_retries_end_at_the_timeout(lab, policy):
    with faulty_proxy(lab, lambda *_: (503, {})) as host:
        message = policy.fails("ApiError", host=host, api_timeout=1)["msg"]
    assert all(name in message for name in ("1 s", "api_timeout", "503", "planted"))


def test_server_that_is_gone_is_named(policy):
    host = f"https://127.0.0.1:{reserve_port()}"
    message = policy.fails("ApiError", host=host, api_timeout=1)["msg"]
    assert host in message
    assert "Connection refused" in message


def test_expired_list_starts_again(lab, policy, monkeypatch):
    monkeypatch.setattr(live_snapshot, "PAGE_SIZE", 2)
    lab.add_gpu_nodes(5)
    answers = [None, (410, {})]

    def fault(_method, path):
        return answers.pop(0) if "/nodes" in path and "continue=" in path and answers else None

    with faulty_proxy(lab, fault) as host:
        result = policy(spec=FEW_OPERANDS, host=host, check=True)

    assert answers == []
    assert [change["name"] for change in result["changes"] if change["kind"] == "Node"] == [
        f"gpu-{i}" for i in range(5)
    ]


def grant(api, rules):
    api.create("ClusterRole", "limited", metadata={"labels": {"lab": "yes"}}, rules=rules)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "limited"}
    subjects = [{"kind": "User", "name": "limited"}]
    api.create("ClusterRoleBinding", "limited", metadata={"labels": {"lab": "yes"}}, roleRef=role, subjects=subjects)


def test_wording_of_a_403_names_the_missing_permission(lab, policy):
    message = policy.fails("AccessDenied", kubeconfig=str(lab.plane.kubeconfig("limited")))["msg"]
    assert message.startswith(PERMISSION_DENIED)
    assert 'User "limited" cannot list resource "clusterpolicies" in API group "nvidia.com"' in message


def test_forbidden_step_fails_the_run_after_the_rest_is_done(lab, api, policy):
    groups = ["apps", "nvidia.com", "node.k8s.io", "rbac.authorization.k8s.io", "apiextensions.k8s.io"]
    grant(
        api,
        [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]},
            {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["namespaces", "serviceaccounts"], "verbs": ["*"]},
        ],
    )
    limited = {"kubeconfig": str(lab.plane.kubeconfig("limited")), "spec": FEW_OPERANDS}
    eventually(lambda: not policy.attempt(**limited, check=True).get("failed"))

    result = policy.fails("AccessDenied", **limited)

    service = f"Service gpu-operator/{EXPORTER}"
    assert result["changed"]
    assert service in [detail["subject"] for detail in details_of(api, "AccessDenied")]
    assert 'cannot patch resource "services"' in condition_of(result, "AccessDenied", service)["message"]
    assert EXPORTER in api.names("DaemonSet")
    assert "services" in api.get("ClusterPolicy", "cluster-policy")["status"]["conditions"][1]["message"]


def test_upgrade_works_without_permission_to_watch(lab, api, policy, upgrade):
    grant(api, [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create", "patch", "delete"]}])
    lab.add_gpu_nodes(1, start_seconds=0.5)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "1"}}, wait=True)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "2"}})

    with lab.audit() as requests:
        assert upgrade(kubeconfig=str(lab.plane.kubeconfig("limited")))["impact"]["upgrades"] == ["gpu-0"]

    tried = [re.sub(r"resourceVersion=\d+", "", event["requestURI"]) for event in requests if event["verb"] == "watch"]
    assert 0 < len(tried) == len(set(tried))


def test_value_that_changes_between_read_and_write_is_not_overwritten(lab, api, policy):
    lab.add_gpu_nodes(1)
    label = "nvidia.com/gpu.deploy.dcgm"

    with before_each_write(lambda step: step.key.kind.name == "Node" and api.label("gpu-0", {label: "false"})):
        policy(spec=FEW_OPERANDS)

    labels = api.get("Node", "gpu-0")["metadata"]["labels"]
    assert (labels[label], labels["nvidia.com/gpu.present"]) == ("false", "true")


def test_lease_may_be_written_in_every_pass(lab):
    lab.add_namespace("gpu-operator")
    key = lease_key("gpu-operator")
    lab.api.create("Lease", key.name)

    def planner(snapshot, _now, _failures):
        lease = snapshot.get(key)
        written = len(lease.annotations)
        if written == 15:
            return Plan()
        return Plan([patch_step(lease, lease.with_metadata(annotations={f"n{written}": ""}), "slots")])

    with connect(
        ConnectionOptions.from_params({"kubeconfig": lab.kubeconfig, "api_timeout": 30}), TaskContext()
    ) as client:
        outcome = reconcile(client, planner, TaskContext(), wait=False, timeout=60)

    assert (outcome.failure, len(outcome.steps)) == ("", 15)


def test_endless_write_conflict_fails_and_names_the_object(lab, api, policy):
    lab.add_gpu_nodes(1)
    turns = iter(range(100))

    with before_each_write(
        lambda step: step.key.kind.name == "Node" and api.label("gpu-0", {"turn": str(next(turns))})
    ):
        result = policy.fails("WriteConflict", spec=FEW_OPERANDS)

    conflict = condition_of(result, "WriteConflict", "Node gpu-0")
    assert conflict["remediation"]
    assert conflict["remediation"] in result["msg"]


def test_package_that_is_too_old_is_named(policy, monkeypatch):
    monkeypatch.setattr("urllib3.__version__", "1.26.0")
    message = policy.fails("InvalidInput")["msg"]
    assert all(name in message for name in ("package urllib3", "1.26.0", "pip install"))


class TestCredentials:
    def test_awx_variables(self, lab, policy, monkeypatch):
        monkeypatch.setenv("K8S_AUTH_HOST", lab.plane.host + "/")
        monkeypatch.setenv("K8S_AUTH_API_KEY", lab.plane.tokens["gpufleet"] + "\n")
        monkeypatch.setenv("K8S_AUTH_VERIFY_SSL", "True")
        assert "ca_cert" in policy.fails("ApiError", kubeconfig=None, state="reconciled")["msg"]

        monkeypatch.setenv("K8S_AUTH_SSL_CA_CERT", str(lab.plane.ca_file))
        assert policy(kubeconfig=None, state="reconciled")["ready"]

    def test_impersonation(self, policy):
        assert 'User "nobody" cannot' in policy.fails("AccessDenied", impersonate_user="nobody")["msg"]
        result = policy(state="reconciled", impersonate_user="nobody", impersonate_groups=["a", "system:masters"])
        assert result["ready"]

    @pytest.mark.parametrize(
        ("token", "reason", "named"),
        [("s3cr3t-token", "AccessDenied", "credentials"), ("s3cr3t\nline", "InvalidInput", "token")],
    )
    def test_bad_token_is_not_repeated(self, policy, token, reason, named):
        result = policy.fails(reason, api_key=token)
        assert "s3cr3t" not in json.dumps(result)
        assert named in result["msg"]

    @pytest.mark.parametrize("content", ["users: [{token: s3cr3t", "just s3cr3t text", "", "clusters: []"])
    def test_broken_kubeconfig_is_named_and_not_quoted(self, policy, tmp_path, content):
        (tmp_path / "config").write_text(content)
        result = policy.fails("InvalidInput", kubeconfig=str(tmp_path / "config"))
        assert str(tmp_path / "config") in result["msg"]
        assert "s3cr3t" not in json.dumps(result)


def test_secrets_in_the_spec_reach_no_result_and_secrets_are_never_read(lab, policy):
    def spec(secret):
        env = [
            {"name": "API_TOKEN", "value": secret},
            {"name": "HTTPS_PROXY", "value": f"http://me:{secret}@proxy:3128"},
        ]
        return {**DRIVER_ONLY, "driver": {"env": env, "secretEnv": "driver-env"}}

    lab.add_gpu_nodes(1)
    with lab.audit() as requests:
        results = [policy(spec=spec(secret), diff=True) for secret in ("s3cr3t-1", "s3cr3t-2")]

    assert "s3cr3t" not in json.dumps(results)
    assert "******** (new)" in results[1]["diff"][0]["after"]
    assert not [event for event in requests if "/secrets" in event["requestURI"]]
