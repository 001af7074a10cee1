"""These tests cover a support bundle's masking, its limits and its file, without a cluster."""

import json
import os
import stat
import tarfile
from base64 import b64encode
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from plugins.module_utils._ansible.argument_specs import SUPPORT_BUNDLE_ARGS, validate_arguments
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import ApiError, FleetError
from plugins.module_utils._health.bundle import contents, tasks
from plugins.module_utils._health.bundle.archive import MAX_LOG_BYTES, MIB, Folder, Notes
from plugins.module_utils._health.bundle.logs import add_logs
from plugins.module_utils._health.bundle.masking import Secrets
from plugins.module_utils._health.bundle.objects import sanitized
from plugins.module_utils._health.bundle.sources import NodeObjects
from plugins.module_utils._health.doctor.report import examine_hosts
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.views import DaemonSet, Node, Pod
from plugins.module_utils._rollout.hosts.verification import failed_check

SECRET = "s3cr3t-planted"


def masker_after(*objects):
    secrets = Secrets()
    copies = [sanitized(obj, secrets) for obj in objects]
    return secrets.masker(set()), copies


def container(**fields):
    return {"spec": {"containers": [{"name": "main", **fields}]}}


@pytest.mark.parametrize(
    "obj",
    [
        container(env=[{"name": "SITE", "value": SECRET}]),
        container(env=[{"name": "http_proxy", "value": f"me:{SECRET.replace('-', '%2D')}@proxy:3128"}]),
        container(args=[f"--site={SECRET}"]),
        container(command=["sh", "-c", f"set -x\nlogin {SECRET} && run"]),
        container(
            livenessProbe={"httpGet": {"path": f"/?a={SECRET}", "httpHeaders": [{"name": "a", "value": SECRET}]}}
        ),
        {"metadata": {"annotations": {"example.com/name": SECRET}}},
        {"metadata": {"annotations": {"gpufleet.nvidia/applied": json.dumps(container(args=[SECRET]))}}},
        {"spec": {"devicePlugin": {"config": {"data": {"name": f"site: {SECRET}"}}}}},
        {"spec": {"aFieldOfTheNextRelease": SECRET}},
    ],
)
def test_a_value_is_withheld_from_its_object_and_masked_in_logs(obj):
    masker, copies = masker_after(obj)
    assert "planted" not in json.dumps(copies)
    assert masker.mask(f"+ echo {SECRET} done") == "+ echo ******** done"


@pytest.mark.parametrize(
    "proxy", ["http://me:{}@proxy:3128", "me:{}@proxy", "--proxy=me:{}@proxy", "http://a:other@one,https://me:{}@two"]
)
@pytest.mark.parametrize(
    ("given", "decoded"), [("SEK11p%40ss", "SEK11p@ss"), ("a%2fbc", "a/bc"), ("gr%C3%BCn", "grün")]
)
def test_a_proxys_password_is_masked_as_given_and_decoded(proxy, given, decoded):
    masker, _ = masker_after(container(env=[{"name": "HTTPS_PROXY", "value": proxy.format(given)}]))
    assert masker.mask([f"using {given} now", f"using {decoded} now"]) == ["using ******** now"] * 2


def test_a_short_password_in_a_command_is_masked_and_its_ordinary_words_are_not():
    ordinary = "login Driver cuda12 H100 1024Mi sha256"
    masker, _ = masker_after(container(command=["sh", "-c", f"{ordinary} SEK14hc"]))
    assert masker.mask(f"SEK14hc: {ordinary}") == f"********: {ordinary}"


def test_a_value_is_masked_however_a_program_quotes_it():
    value = 'it\'s <a> "pass/word"'
    masker, _ = masker_after(container(env=[{"name": "A", "value": value}]))
    spellings = [
        "it'\\''s <a> \"pass/word\"",
        'it\'s \\u003ca\\u003e \\"pass/word\\"',
        "it%27s%20%3Ca%3E%20%22pass%2Fword%22",
        b64encode(value.encode()).decode().rstrip("="),
    ]
    assert set(masker.mask(spellings)) == {"********"}


@pytest.mark.parametrize(
    "line",
    [
        "fetching https://me:planted@repo.example.com/a",
        "+ https_proxy=me:planted@proxy:3128",
        "+ pro attach --no-auto-enable planted",
        "+ curl -u me:planted https://repo",
        "+ export REGISTRY_PASSWORD='is planted'",
        '{"api_key": "planted"}',
        "login --token planted",
        "Authorization: Basic planted",
        "GET /a?X-Amz-Signature=planted&b=1",
        "eyJhbGciOiJSUzI1NiJ9.planted.c2ln",
        "nvapi-planted0123456789abc",
        "-----BEGIN RSA PRIVATE KEY-----\nplanted\n-----END RSA PRIVATE KEY-----",
        'its health check burn-in failed. Its log ends: "planted".',
        failed_check(SimpleNamespace(name="a", dcgm_diag=None), SimpleNamespace(exit_code=1, output="a\nplanted")),
    ],
)
def test_a_credential_that_no_object_has_is_masked_by_its_shape(line):
    assert "planted" not in masker_after()[0].mask(line)


def test_what_a_supporter_needs_stays_readable():
    variables = {"VERSION": "580.105.08", "ROOT": "/run/nvidia/driver", "DEBUG": "true"}
    masker, _ = masker_after(
        container(env=[{"name": name, "value": value} for name, value in variables.items()]),
        {"spec": {"version": "580.105.08", "volumes": [{"hostPath": {"path": "/run/nvidia/driver"}}]}},
    )
    line = 'Installing 580.105.08 in /run/nvidia/driver: true, secret "pull" not found, a.io:443/driver:1@sha256:ab12'
    assert masker.mask(line) == line


def folder(max_bytes=4 * MIB):
    return Folder(Notes(""), max_bytes, masker_after(container(args=[SECRET]))[0])


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_long_log_keeps_its_end_and_no_half_of_a_secret(separator):
    target = folder()
    target.add_log("a.log", f"{SECRET}{separator}" * 60_000 + "the end")
    assert MAX_LOG_BYTES - 20 < len(target.files["a.log"]) <= MAX_LOG_BYTES
    assert set(target.files["a.log"].split()) == {b"********", b"the", b"end"}
    assert [entry["gap"] for entry in target.notes.entries] == ["cut"]


def test_a_long_list_is_cut_to_valid_json():
    target = folder(40_000)
    target.add_json("events.json", [{"message": "a" * 100}] * 5000)
    assert (len(json.loads(target.files["events.json"])), target.notes.entries[0]["gap"]) == (64, "cut")


class Kubelet:
    def __init__(self, error):
        self.error, self.requests = error, []

    def log(self, pod, container, *, is_previous):
        self.requests.append(container)
        if self.error:
            raise self.error
        return "a line of a log\n" * 20_000, False


@pytest.mark.parametrize(
    ("ready", "error", "requests"),
    [
        ("Unknown", None, 0),
        ("False", ApiError("no answer"), 1),
        ("True", ApiError("denied", 403), 1),
        ("True", ApiError("no route to host", 500), 3),
        ("True", ApiError("no previous log", 400), 21),
        ("True", None, 4),
    ],
)
def test_logs_end_with_a_silent_kubelet_or_a_full_folder(ready, error, requests):
    statuses = [{"name": f"c{index}", "ready": True} for index in range(19)] + [{"name": "sick", "restartCount": 1}]
    pod = Pod(kind="Pod", metadata={"name": "a", "uid": "1"}, status={"containerStatuses": statuses})
    node, kubelet = Node(status={"conditions": [{"type": "Ready", "status": ready}]}), Kubelet(error)
    target = folder(100_000)

    add_logs(target, kubelet, node, [pod], {})

    assert len(kubelet.requests) == requests
    assert kubelet.requests[:1] in ([], ["sick"])
    assert sum(map(len, target.files.values())) <= 100_000
    assert target.notes.entries


def test_no_request_is_sent_once_the_time_is_over(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_SECONDS", -1)
    with pytest.raises(ApiError):
        tasks._TimedCluster(client=object()).get(None)


def host(*problems):
    gpu = {"state": "ok", "fabric": None, "processes": [{"pid": 7, "name": f"train --key {SECRET}", "memory": 1}]}
    conditions = [{"reason": "GpuUnusable", "message": problem, "remediation": ""} for problem in problems]
    system = {"driver": {"loaded": "580.105.08"}, "nvml": {"state": "ok"}, "pci": {"gpus": []}}
    return {"has_gpu": True, "working_gpus": 1, "conditions": conditions, "gpus": [gpu], **system}


@pytest.fixture
def write(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)

    def write(dest, hosts=None, *, check=False):
        params = validate_arguments(SUPPORT_BUNDLE_ARGS, {"dest": str(dest), "hosts": hosts or {"a": None}}, "bundle")
        return tasks.run_support_bundle(params, TaskContext(check))

    return write


def test_hosts_outside_kubernetes_get_a_private_archive_with_safe_names(write, tmp_path):
    dest = tmp_path / "case.tar.gz"
    dest.write_text("an earlier bundle")

    result = write(dest, {"well": host(), "../sick": host("GPU 0 is lost."), ".._sick": host("GPU 0 is lost.")})

    assert (stat.S_IMODE(dest.stat().st_mode), dest.stat().st_size) == (0o600, result.size)
    assert list(tmp_path.iterdir()) == [dest]
    with tarfile.open(dest) as archive:
        facts = [member for member in archive if member.name.endswith("/host.json")]
        assert len({member.name for member in facts}) == 2
        assert all(member.name.count("/") == 3 and "/." not in member.name for member in facts)
        assert not any(SECRET.encode() in archive.extractfile(member).read() for member in archive)


def test_of_5000_sick_nodes_each_cause_gets_a_folder_first(write, tmp_path):
    hosts = {f"gpu-{index}": None for index in range(4998)} | {"lost": host("It is lost."), "hot": host("It is hot.")}

    result = write(tmp_path / "case.tgz", hosts)

    assert len(result.nodes) == contents.MAX_NODES
    assert {"lost", "hot"} < set(result.nodes[:4])
    with tarfile.open(result.dest) as archive:
        index = json.load(archive.extractfile(archive.next()))
    assert (index["unhealthy_nodes"], len(index["nodes_left_out"])) == (5000, 4900)


@pytest.mark.parametrize("name", [".", "values.yaml", "missing/case.tar.gz", "pipe.tar.gz", "a" * 300 + ".tar.gz"])
@pytest.mark.parametrize("check", [False, True])
def test_a_bad_path_is_refused(write, tmp_path, name, check):
    os.mkfifo(tmp_path / "pipe.tar.gz")
    with pytest.raises(FleetError, match="doctor_bundle"):
        write(tmp_path / name, check=check)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe.tar.gz"]


def test_check_mode_writes_nothing(write, tmp_path):
    assert write(tmp_path / "case.tar.gz", check=True).changed
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_keeps_the_earlier_bundle(write, tmp_path, monkeypatch):
    def fail(*_arguments):
        raise OSError(28, "No space left on device")

    dest = tmp_path / "case.tar.gz"
    dest.write_text("earlier")
    monkeypatch.setattr(tasks, "pack", fail)
    with pytest.raises(FleetError, match="No space"):
        write(dest)
    assert (list(tmp_path.iterdir()), dest.read_text()) == ([dest], "earlier")


class DeniedSecrets:
    def get(self, key):
        raise ApiError("forbidden", 403)


@pytest.mark.parametrize("has_secret", [True, False])
def test_no_stored_message_quotes_a_container_whose_secret_cannot_be_read(monkeypatch, has_secret):
    quoted, now = f'driver: Unhealthy: "Startup probe failed: {SECRET}".', datetime.now(UTC)
    entries = [{"type": "Error", "message": quoted}, {"type": "Ready", "message": f"driver: Error. {SECRET}"}]
    pod = container(image="a", envFrom=[{"secretRef": {"name": "site"}}] if has_secret else [])
    fleet = contents._FleetObjects(
        resources=[Manifest(status={"details": entries, "conditions": entries})],
        rollouts=[Manifest(status={"message": quoted, "failures": entries})],
        daemon_sets=[DaemonSet(metadata={"name": "a", "uid": "1"}, spec={"template": pod})],
        events=[Manifest(involvedObject={"kind": "ClusterPolicy"}, message=f"driver: Error. {SECRET}")],
    )
    report = examine_hosts({"a": None}, {}, now)
    report.summary.append(quoted)
    node = NodeObjects.without_cluster(report.nodes[0])
    node.node = Node(metadata={"name": "a", "annotations": {"gpufleet.nvidia/upgrade": json.dumps(entries)}})
    node.events = [Manifest(involvedObject={"kind": "Node"}, reason="NodeFailed", message=quoted)]
    for obj in (*fleet.resources, *fleet.rollouts):
        obj["metadata"] = {"name": "a"}
    builder = contents.BundleBuilder(report, DeniedSecrets(), [])
    monkeypatch.setattr(builder, "_read_fleet", lambda *_: fleet)
    monkeypatch.setattr(builder, "_read_nodes", lambda *_: [node])

    files = builder.build(object(), {}, now).files

    quoting = {"report.json", "resources.json", "rollouts.json", "events.json", "nodes/a/events.json"}
    assert {name for name, data in files.items() if SECRET.encode() in data} == (set() if has_secret else quoting)
