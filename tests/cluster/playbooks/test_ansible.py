"""These tests use the collection as users do: they build it, install it and run ansible-playbook."""

import json
import re
import subprocess
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler

import pytest

from ...lab import ansible
from ...lab.api import eventually
from ...lab.control_plane import reserve_port
from ...lab.machines import change_machine
from ...lab.output import failure_in
from ...lab.proxy import serving
from ..operators import details_of
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    SLIM,
    cordoned,
    drivers,
    env_of,
    pod_spec,
)

POLICY = "gpufleet.nvidia.cluster_policy"
ALIASES = "a0: &a0 x\n" + "".join(f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 10}]\n" for level in range(9))


def driver_only(version):
    return {**DRIVER_ONLY, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": "100%"}}}


def test_install_takes_a_file_as_it_is_written_and_tells_its_waits(lab, api, playbook, tmp_path):
    lab.add_gpu_nodes(2, discovered=False)
    change_machine(api, "gpu-1", start_seconds=1.5)
    # The file has the name of our own playbook, which must not be read in its place.
    values = tmp_path / "cluster.yml"
    values.write_text("driver: {version: 580.10}\ngfd: {env: [{name: A, value: '{{ text }}'}]}\npsp: {enabled: true}\n")

    installed = playbook("gpufleet.nvidia.cluster", "-e", "operands_src=cluster.yml")

    assert "waiting for gpu-1" in installed
    assert "[WARNING]: psp" in installed
    assert pod_spec(api, DRIVER)["containers"][0]["image"].endswith(":580.10-ubuntu24.04")
    assert env_of(api, "gpu-feature-discovery")["A"] == "{{ text }}"


def test_role_upgrades_only_with_auto_upgrade(lab, api, policy, playbook, tmp_path):
    lab.add_gpu_nodes(2)
    policy(spec={**SLIM, "driver": {"version": "1"}}, wait=True)
    lab.add_trainer("trainer", "gpu-0")

    def run(version, auto=False, **options):
        driver = {"version": version, "upgradePolicy": {"autoUpgrade": auto}}
        (tmp_path / "values.yaml").write_text(json.dumps({**SLIM, "driver": driver}))
        return playbook("gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml", **options)

    assert "gpu-0, gpu-1" in run("2", fails=True)
    assert details_of(api, "UpgradeRequired")
    assert "2 nodes" in run("2", auto=True)
    assert set(drivers(api).values()) == {"2-ubuntu24.04"}


@pytest.mark.parametrize(
    ("name", "variables", "named"),
    [
        ("upgrade", "upgrade_node_selector=team in (a,b)", ": in (a,b)"),
        ("upgrade", "upgrade_canary=gpu-9", "gpu-9"),
        ("cluster", "upgrade_canary=gpu-0", "upgrade_canary"),
        ("cluster", "operand_src=values.yaml", "operands_src"),
        ("upgrade", "upgrade_nodeselector=a=b", "upgrade_node_selector"),
        ("operator", "operands_contxt=staging", "operands_context"),
        ("cluster", json.dumps({"operands_spec": ALIASES}), "aliases"),
        ("uninstall", "operands_state=absnet", "released"),
        ("uninstall", "operands_context=staging", "staging"),
    ],
)
def test_bad_variable_is_refused_before_the_spec_is_stored(lab, playbook, name, variables, named):
    with lab.audit() as requests:
        printed = playbook(
            f"gpufleet.nvidia.{name}", "-e", '{"operands_spec": {"mig": {}}}', "-e", variables, "-v", fails=True
        )
    assert named in failure_in(printed)
    assert requests.writes == []


def test_upgrade_goes_to_the_named_cluster_and_its_preview_fails_if_it_would_be_refused(
    lab, api, policy, playbook, tmp_path
):
    lab.add_gpu_nodes(2)
    policy(spec=driver_only("1"), wait=True)
    config = json.loads(lab.plane.kubeconfig().read_text()) | {"current-context": "production"}
    (tmp_path / "config").write_text(json.dumps(config))
    # The playbook must ignore the inventory's own variable `rollback`.
    (tmp_path / "hosts").write_text(
        "localhost ansible_connection=local rollback=perhaps ansible_python_interpreter={{ansible_playbook_python}}"
    )
    variables = {"operands_kubeconfig": "config", "operands_context": "lab", "operands_spec": driver_only("2")}
    command = ("gpufleet.nvidia.upgrade", "-i", "hosts", "-e", json.dumps(variables | {"awx_job_id": 1, "team": "a"}))

    api.patch("Node", "gpu-0", {"spec": {"taints": [{"key": "sku", "effect": "NoSchedule"}]}})
    tainted, other = (("-e", f"upgrade_node_selector=kubernetes.io/hostname={name}") for name in ("gpu-0", "gpu-1"))
    preview = playbook(*command, *tainted, "--check", fails=True, KUBECONFIG="/nonexistent")
    playbook(*command, *other, "--check", KUBECONFIG="/nonexistent")
    printed = playbook(*command, *other, KUBECONFIG="/nonexistent")

    # The summary is printed before the preview fails.
    assert preview.index("update DaemonSet") < preview.index("FAILED!")
    assert ("gpu-0" in failure_in(preview), "sku" in failure_in(preview)) == (True, True)
    assert f"context lab, server {lab.plane.host}" in printed
    held = playbook("gpufleet.nvidia.cluster", "-e", json.dumps({"operands_spec": driver_only("2")}))
    assert ("gpu-0" in held, "kubernetes.io/hostname=gpu-1" in held) == (True, True)
    assert drivers(api) == {"gpu-0": "1-ubuntu24.04", "gpu-1": "2-ubuntu24.04"}


def test_worker_stops_upgrading_once_ansible_is_killed(lab, api, policy, collections):
    lab.add_gpu_nodes(1)
    policy(spec=driver_only("1"), wait=True)
    lab.start_job("bare", "gpu-0")
    policy(spec=driver_only("2"))
    env = ansible.environment(collections, KUBECONFIG=lab.kubeconfig)

    with subprocess.Popen(
        ["ansible-playbook", "gpufleet.nvidia.upgrade"], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as run:
        eventually(lambda: cordoned(api))
        workers = ansible.workers_of(run)
        run.kill()
    api.delete_all("Pod", "team-a")

    assert workers
    eventually(lambda: not any(map(ansible.is_running, workers)), "the worker to end")
    assert drivers(api) == {"gpu-0": "1-ubuntu24.04"}


def test_worker_ends_although_nobody_is_left_to_read_its_large_result(lab, api, collections, tmp_path):
    lab.add_gpu_nodes(1, stuck="nvidia-driver-ctr")
    command = ("ansible-playbook", "gpufleet.nvidia.cluster", "--diff", "-v")

    with ansible.start(*command, log=tmp_path / "log", collections=collections, KUBECONFIG=lab.kubeconfig) as run:
        eventually(lambda: drivers(api))
        (worker,) = ansible.workers_of(run)
        run.kill()

    eventually(lambda: not ansible.is_running(worker), "the worker to end")


def test_runs_from_the_checkout(playbook):
    path = ansible.ROOT / "playbooks" / "cluster.yml"
    printed = playbook(path, "--check", "--diff", collections="/nonexistent")

    assert "create ClusterPolicy cluster-policy" in printed
    assert printed.count("\n") <= 300


def test_mistakes_fail_with_a_message(play):
    attempts = [{"spec": {"driver": {"version": 580.10}}}, {"src": "absent.yaml"}, {"spce": {}}]

    printed = play([{POLICY: arguments, "ignore_errors": True} for arguments in attempts])

    assert "ignored=3" in printed
    assert re.search(r"driver\.version: .*decimal", printed)
    assert "absent.yaml" in printed
    assert f"Unsupported parameters for ({POLICY}) module: spce" in printed


def test_missing_package_is_named(play, tmp_path):
    (tmp_path / "pydantic.py").write_text("raise ModuleNotFoundError(name='pydantic')")
    assert "package pydantic" in failure_in(play([{POLICY: {}}], fails=True, PYTHONPATH=tmp_path))


def test_credentials_come_from_defaults_and_environment_and_reach_no_other_item(lab, play):
    token = lab.plane.tokens["gpufleet"]
    task = {
        POLICY: {"state": "reconciled"},
        "environment": "{{ item }}",
        "loop": [{"K8S_AUTH_API_KEY": "{{ lookup('env', 'TOKEN') }}"}, {}],
        "loop_control": {"label": "item"},
        "register": "runs",
        "ignore_errors": True,
    }
    check = {"assert": {"that": ["runs.results[0].ready", "runs.results[1] is failed"]}}
    defaults = {"group/gpufleet.nvidia.cluster": {"host": lab.plane.host, "ca_cert": str(lab.plane.ca_file)}}

    printed = play([task, check], keywords={"module_defaults": defaults}, KUBECONFIG="/nonexistent", TOKEN=token)

    assert "ignored=1" in printed


def test_delegated_task_runs_as_a_module_with_the_controllers_file(lab, api, play, delegated, tmp_path):
    (tmp_path / "values.yaml").write_text(json.dumps({**FEW_OPERANDS, "psp": {}, "dcgmExporter": {"version": "1.10"}}))
    (tmp_path / "config").write_text(lab.plane.kubeconfig().read_text())
    kubeconfig = "{{ lookup('file', 'config') | from_json }}"
    owner = {"kind": "DaemonSet", "name": EXPORTER}
    tasks = [
        {POLICY: {"src": "values.yaml", "kubeconfig": kubeconfig}, "register": "result"},
        {"assert": {"that": ["'cluster-policy' in result.changes | map(attribute='name')"]}},
        {"gpufleet.nvidia.service_account": {"name": 123, "namespace": "gpu-operator", "owner": owner}},
    ]

    printed = play(tasks, "-vvv", "--diff", keywords=delegated)

    assert pod_spec(api, EXPORTER)["containers"][0]["image"].endswith(":1.10")
    assert api.get("ServiceAccount", "123")
    assert "AnsiballZ_cluster_policy" in printed
    assert "[WARNING]: psp" in printed
    assert lab.plane.tokens["gpufleet"] not in printed


def test_clusters_of_one_play_share_no_login_and_fail_alone(lab, api, playbook, tmp_path):
    """The environment variables describe the first cluster, as an AWX credential would."""
    token = lab.plane.tokens["gpufleet"]
    hosts = {
        "first": {"login": {}},
        "second": {"login": {"kubeconfig": str(lab.plane.kubeconfig("limited"))}},
        "down": {"login": {"host": f"https://127.0.0.1:{reserve_port()}", "api_key": "its own", "api_timeout": 4}},
    }
    content = {
        "hosts": "all",
        "connection": "local",
        "gather_facts": False,
        "module_defaults": {"group/gpufleet.nvidia.cluster": "{{ login }}"},
        "roles": ["gpufleet.nvidia.operands"],
        "vars": {"operands_spec": FEW_OPERANDS},
    }
    (tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    (tmp_path / "play.yml").write_text(json.dumps([content]))
    ambient = {"K8S_AUTH_HOST": lab.plane.host, "K8S_AUTH_API_KEY": token, "K8S_AUTH_SSL_CA_CERT": lab.plane.ca_file}

    printed = playbook("-i", "hosts.json", "play.yml", fails=True, **ambient)

    assert dict(re.findall(r"(?m)^(\w+) +: ok=.* failed=(\d)", printed)) == {"down": "1", "first": "0", "second": "1"}
    assert 'User \\"limited\\" cannot list' in printed
    assert re.search(rf"\[down\] .*{hosts['down']['login']['host']}", printed)
    assert api.get("DaemonSet", EXPORTER)


def test_an_expired_oidc_token_is_refreshed(lab, play, tmp_path):
    """The OIDC libraries are imported only for a refresh, so this test runs in a new process."""

    class Provider(BaseHTTPRequestHandler):
        def reply(self):
            tokens = {"access_token": "a", "refresh_token": "r", "id_token": lab.plane.tokens["gpufleet"]}
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"token_endpoint": f"{url}/token", **tokens}).encode())

        do_GET = do_POST = reply

    config, expired = json.loads(lab.plane.kubeconfig().read_text()), urlsafe_b64encode(b'{"exp": 100}').decode()
    with serving(Provider) as url:
        settings = {"idp-issuer-url": url, "client-id": "c", "client-secret": "s", "refresh-token": "r"}
        config["users"][0]["user"] = {
            "auth-provider": {"name": "oidc", "config": {**settings, "id-token": f"a.{expired}.b"}}
        }
        (tmp_path / "oidc").write_text(json.dumps(config))

        printed = play(
            [{"gpufleet.nvidia.fleet_info": {}}], KUBECONFIG=tmp_path / "oidc", OAUTHLIB_INSECURE_TRANSPORT=1
        )

    assert "ok=1" in printed
