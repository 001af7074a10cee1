"""No value that came from a vault reaches any output or any disk."""

import json
from base64 import b64encode

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from plugins.module_utils._engine import waiter
from plugins.module_utils._rollout import state_machine

from ...lab import ansible
from ...lab.api import eventually
from ...lab.output import failure_in
from ..support import DRIVER, DRIVER_ONLY, EXPORTER, FEW_OPERANDS, Module, condition_of, drivers, env_of

POLICY = "gpufleet.nvidia.cluster_policy"
VAULT = ("--vault-password-file", "password")


@pytest.fixture
def encrypted(tmp_path):
    (tmp_path / "password").write_text("open sesame")

    def encrypted(content):
        return VaultLib().encrypt(content, VaultSecret(b"open sesame")).decode()

    return encrypted


def values(word):
    env = {"COLOUR": f"s3cr3t-{word}", "HTTPS_PROXY": f"http://me:s3cr3t/{word}@proxy:3128", "PIN": word[:3]}
    driver = {
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "args": ["init", f"--licence=s3cr3t-{word}"],
        "repoConfig": {"configMapName": "repos"},
    }
    repositories = {"mirror.list": f"# The mirror\ndeb https://mirror/s3cr3t-{word} stable\n"}
    return json.dumps({**DRIVER_ONLY, "driver": driver, "configMaps": {"repos": repositories}})


def files_with(text, directory):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("is_delegated", [False, True], ids=["local", "delegated"])
def test_vaulted_file_is_hidden_before_and_after_a_change(
    lab, api, policy, play, encrypted, delegated, tmp_path, is_delegated
):
    lab.add_gpu_nodes(1)
    # Release 0.1.0 stored a spec without marking its vaulted values, as this run does.
    policy(spec=json.loads(values("zqxj-old")))
    (tmp_path / "first.yaml").write_text(encrypted(values("qjzx-first")))
    (tmp_path / "second.yaml").write_text(encrypted(values("xzjq-second")))
    (tmp_path / "wrong.yaml").write_text(encrypted("driver: {version: 's3cr3t version'}"))
    (tmp_path / "tag.yaml").write_text(encrypted("driver: {version: !s3cr3t }"))
    tasks = [{POLICY: {"src": f"{name}.yaml"}, "ignore_errors": True} for name in ("first", "second", "wrong", "tag")]
    kept = {"ANSIBLE_KEEP_REMOTE_FILES": 1, "ANSIBLE_REMOTE_TMP": tmp_path / "remote"}

    printed = play(tasks, "-vvv", "--diff", *VAULT, keywords=delegated if is_delegated else {}, **kept)

    assert env_of(api, DRIVER)["COLOUR"] == "s3cr3t-xzjq-second"
    assert [word for word in ("s3cr3t", "zqx", "qjz", "xzj") if word in printed] == []
    assert ("name: COLOUR" in printed, "(new)" in printed, "ignored=2" in printed) == (True, True, True)
    assert list(tmp_path.glob("remote/*/*")) == []
    # A run that has no vault hides them too.
    assert "s3cr3t" not in json.dumps(policy(state="absent", check=True, diff=True))


def test_vaulted_variables_are_hidden_also_inside_a_template(lab, api, play, encrypted, tmp_path):
    inline = encrypted("s3cr3t-inline").replace("\n", "\n  ")
    (tmp_path / "inline.yml").write_text(f"licence: !vault |\n  {inline}")
    (tmp_path / "whole.yml").write_text(encrypted("account: {word: s3cr3t-file}"))
    env = {"A": "{{ licence }}", "B": "x-{{ licence }}", "C": "{{ account.word }}-y", "D": "in-plain-text"}
    (tmp_path / "looked-up").write_text(encrypted("s3cr3t-lookup\n"))
    (tmp_path / "text.yml").write_text(encrypted("word: s3cr3t-text"))
    env |= {"E": "{{ lookup('file', 'looked-up') }}", "F": "{{ (lookup('file', 'text.yml') | from_yaml).word }}"}
    spec = {**FEW_OPERANDS, "dcgmExporter": {"env": [{"name": name, "value": value} for name, value in env.items()]}}
    token = lab.plane.tokens["gpufleet"]
    task = {POLICY: {"spec": spec, "api_key": "{{ lookup('env', 'TOKEN') }}"}}

    as_text = {POLICY: {"spec": "{{ lookup('file', 'spec.yml') }}"}, "ignore_errors": True}
    (tmp_path / "spec.yml").write_text(encrypted("driver: {repository: s3cr3t value}"))

    printed = play([task, as_text], "-vvv", "--diff", "-e", "@inline.yml", "-e", "@whole.yml", *VAULT, TOKEN=token)

    assert "driver.repository" in failure_in(printed)
    assert env_of(api, EXPORTER)["C"] == "s3cr3t-file-y"
    assert ("s3cr3t" in printed, token in printed, "in-plain-text" in printed) == (False, False, True)


def test_kill_leaves_no_decrypted_copy(lab, api, collections, encrypted, tmp_path):
    lab.add_gpu_nodes(1, stuck="nvidia-driver-ctr")
    (tmp_path / "values.yaml").write_text(encrypted(values("kept")))
    (tmp_path / "tmp").mkdir()
    command = ("ansible-playbook", "gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml", *VAULT)
    temp_dirs = dict.fromkeys(("TMPDIR", "ANSIBLE_LOCAL_TEMP"), tmp_path / "tmp")

    with ansible.start(
        *command, log=tmp_path / "log", collections=collections, KUBECONFIG=lab.kubeconfig, **temp_dirs
    ) as run:
        eventually(lambda: drivers(api))
        workers = ansible.workers_of(run)
        run.kill()
    eventually(lambda: not any(map(ansible.is_running, workers)), "the worker to end")

    assert files_with("s3cr3t", tmp_path) == []


def test_previous_driver_stays_hidden_through_a_failed_upgrade(lab, api, policy, upgrade, monkeypatch):
    monkeypatch.setattr(state_machine, "KUBELET_RETRY_SECONDS", 0)
    monkeypatch.setattr(waiter, "STALL_SECONDS", 0)
    lab.add_gpu_nodes(1)
    for repository in ("s3cr3t.example.com/old", "s3cr3t.example.com/crashing"):
        content = b64encode(json.dumps({**DRIVER_ONLY, "driver": {"repository": repository}}).encode()).decode()
        policy(src="values.yaml", vaulted={"src": content}, wait=repository.endswith("old"))

    results = [upgrade.attempt(diff=True), policy(diff=True), upgrade.attempt(diff=True, rollback=True)]
    results += [
        Module("rollout_info", lab)(),
        api.list("Event", "default"),
        api.get("GPURollout", "driver-1")["status"],
    ]

    assert drivers(api).keys() == {"gpu-0"}
    assert "driver.repository" in condition_of(results[0], "UpgradeFailed", "gpu-0")["remediation"]
    assert (results[2]["failed"], "repository" in results[2]["msg"]) == (True, True)
    assert api.get("ClusterPolicy", "cluster-policy")["spec"]["driver"]["repository"] == "s3cr3t.example.com/old"
    assert "s3cr3t" not in json.dumps([results, upgrade.progress, policy(state="absent", check=True, diff=True)])
