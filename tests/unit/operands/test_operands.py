"""These tests check the objects that the operand builders return, and run the scripts in their pods."""

import subprocess

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._operands.base import scripts
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands

DRIVER = "nvidia-driver-daemonset"
TOOLKIT = "nvidia-container-toolkit-daemonset"


def build_objects(data, os_tag="ubuntu24.04", **facts):
    facts = Facts(
        "ns", driver_daemon_sets=[DriverDaemonSet(DRIVER, Placement(POLICY_POOL, os_tag))], needs_nfd=True, **facts
    )
    operands = cluster_policy_operands(ClusterPolicySpec.model_validate(data), facts)
    return {(obj["kind"], obj.name): obj for operand in operands for obj in operand.objects}


def build_pod_spec(data, name, **facts):
    return build_objects(data, **facts)["DaemonSet", name].pod_spec


def env(container):
    return {variable["name"]: variable.get("value") for variable in container.env}


def config_digest(driver_pod):
    return env(driver_pod.containers[0])["DRIVER_CONFIG_DIGEST"]


def test_default_mig_layouts():
    text = build_objects({})["ConfigMap", "default-mig-parted-config"]["data"]["config.yaml"]
    layouts = yaml.safe_load(text)["mig-configs"]

    assert len(layouts) == 81
    assert layouts["all-1g.10gb.me"] == [{"devices": "all", "mig-enabled": True, "mig-devices": {"1g.10gb+me": 1}}]
    h100 = next(entry for entry in layouts["all-balanced"] if "0x233010DE" in entry["device-filter"])
    assert h100["mig-devices"] == {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}
    assert [entry["mig-devices"]["1g.10gb"] for entry in layouts["all-1g.10gb"]] == [7, 4]


@pytest.mark.parametrize(
    ("driver", "changes"),
    [
        ({"version": "600"}, True),
        ({"args": ["init", "-x"]}, True),
        ({"kernelModuleType": "open"}, True),
        ({"env": [{"name": "MAX_THREADS", "value": "1"}]}, True),
        ({"secretEnv": "other"}, True),
        ({"rdma": {"enabled": True}}, True),
        ({"licensingConfig": {"secretName": "licence"}}, True),
        ({"kernelModuleConfig": {"name": "params"}}, True),
        ({"env": [{"name": "https_proxy", "value": "http://proxy"}]}, False),
        ({"imagePullSecrets": ["pull"], "imagePullPolicy": "Always"}, False),
        ({"startupProbe": {"periodSeconds": 1}, "resources": {"limits": {"cpu": 1}}}, False),
        ({"manager": {"version": "v1"}}, False),
    ],
)
def test_driver_digest_changes_exactly_when_the_install_does(driver, changes):
    before = config_digest(build_pod_spec({}, DRIVER))
    after = config_digest(build_pod_spec({"driver": driver}, DRIVER))
    assert (before != after) == changes


def test_sidecar_image_changes_the_driver_digest():
    digests = {
        config_digest(build_pod_spec({"gds": {"enabled": True, "version": version}}, DRIVER)) for version in ("1", "2")
    }
    assert len(digests) == 2


def test_use_host_mofed_mounts_the_hosts_sources():
    pod_spec = build_pod_spec({"driver": {"rdma": {"enabled": True, "useHostMofed": True}}}, DRIVER)
    assert "/usr/src" in pod_spec.host_paths
    assert [env(container)["USE_HOST_MOFED"] for container in pod_spec.all_containers] == ["true"] * 3


def test_driver_mounts_depend_on_the_operating_system():
    assert "/etc/pki/entitlement" in build_pod_spec({}, DRIVER, os_tag="rhel9").host_paths
    assert "/etc/SUSEConnect" in build_pod_spec({}, DRIVER, os_tag="sles15.6").host_paths
    with_repo_config = build_pod_spec(
        {"driver": {"repoConfig": {"configMapName": "r"}}}, DRIVER, os_tag="rhel9", config_maps={"r": {"a.repo": ""}}
    )
    assert "/etc/pki/entitlement" not in with_repo_config.host_paths
    assert with_repo_config.containers[0].volume_mounts[-1]["mountPath"] == "/etc/yum.repos.d/a.repo"


def test_toolkit_is_configured_for_each_container_runtime():
    assert {"/etc/crio", "/etc/crio/crio.conf.d"} <= build_pod_spec({}, TOOLKIT, runtime="crio").host_paths
    assert (
        env(build_pod_spec({}, TOOLKIT, runtime="docker").containers[0])["DOCKER_SOCKET"]
        == "/runtime/sock-dir/docker.sock"
    )
    assert "runtimeClassName" not in build_pod_spec({"cdi": {"enabled": False}}, "nvidia-dcgm-exporter", runtime="crio")


def test_pull_secrets_of_init_containers_reach_the_pod():
    data = {"validator": {"imagePullSecrets": ["a"]}, "gfd": {"imagePullSecrets": ["b", "a"]}}
    assert build_pod_spec(data, "gpu-feature-discovery")["imagePullSecrets"] == [{"name": "b"}, {"name": "a"}]


def test_every_mount_has_its_volume_even_when_paths_look_alike():
    objects = build_objects(
        {"toolkit": {"installDir": "/run/nvidia-toolkit"}, "devicePlugin": {"config": {"name": "config"}}}
    )
    for pod_spec in (obj.pod_spec for (kind, _), obj in objects.items() if kind == "DaemonSet"):
        mounted = {mount["name"] for container in pod_spec.all_containers for mount in container.volume_mounts}
        assert sorted(mounted) == sorted(volume["name"] for volume in pod_spec.volumes)
    assert {"/run/nvidia-toolkit", "/run/nvidia/toolkit"} <= objects["DaemonSet", TOOLKIT].pod_spec.host_paths


class TestScripts:
    """These tests run the pods' command lines, with the node's paths redirected and stubs for NVIDIA's programs."""

    @pytest.fixture(autouse=True)
    def node(self, tmp_path):
        self.root, self.markers = tmp_path, tmp_path / "validations"
        self.markers.mkdir()
        (tmp_path / "refcnt").touch()
        (tmp_path / "modules").write_text("nvidia 1 0\n")
        self.stub_program("nvidia-smi", "true")
        self.stub_program(
            "sleep", f"echo IS_HOST_DRIVER=true >{self.markers}/driver-ready; touch {self.markers}/toolkit-ready"
        )

    def stub_program(self, name, body):
        (self.root / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.root / name).chmod(0o755)

    def run(self, command, **variables):
        redirects = {
            scripts.VALIDATIONS: self.markers,
            "/sys/module/nvidia": self.root,
            "/proc/modules": self.root / "modules",
            "/run/nvidia/driver/usr/src": self.root / "sources",
        }
        for old, new in redirects.items():
            command = [word.replace(old, str(new)) for word in command]
        variables["PATH"] = f"{self.root}:/usr/bin:/bin"
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, check=False)

    def start(self, name, data=None, **variables):
        container = build_pod_spec(data or {}, name).containers[0]
        return self.run(container.command_line, **variables).stdout.splitlines()

    def probe(self, **variables):
        return self.run(build_pod_spec({}, DRIVER).containers[0]["startupProbe"]["exec"]["command"], **variables)

    @pytest.mark.parametrize("daemons_status", [None, "Ready\n"])
    def test_probe_passes_and_writes_the_marker(self, daemons_status):
        if daemons_status:
            (self.markers / ".driver-daemons-status").write_text(daemons_status)
        assert self.probe(GDS_ENABLED="true").returncode == 0
        assert yaml.safe_load((self.markers / ".driver-ctr-ready").read_text()) == {
            "GDRCOPY_ENABLED": False,
            "GDS_ENABLED": True,
            "GPU_DIRECT_RDMA_ENABLED": False,
        }

    @pytest.mark.parametrize("failure", ["module", "NotReady", "nvidia-smi"])
    def test_probe_fails_with_the_cause(self, failure):
        if failure == "module":
            (self.root / "refcnt").unlink()
        elif failure == "NotReady":
            (self.markers / ".driver-daemons-status").write_text("NotReady\n")
        else:
            self.stub_program("nvidia-smi", "false")
        probe = self.probe()
        assert probe.returncode == 1
        assert failure in probe.stdout
        assert not (self.markers / ".driver-ctr-ready").exists()

    def write_stale_markers(self):
        for name in (".driver-ctr-ready", ".driver-daemons-status"):
            (self.markers / name).write_text("NotReady")

    def test_driver_removes_stale_markers_before_it_starts(self):
        self.stub_program("nvidia-driver", f'ls -A {self.markers}; echo "$@"')
        self.write_stale_markers()

        assert self.start(DRIVER) == ["init"]
        assert list(self.markers.iterdir()) == []

    def test_driver_removes_its_markers_when_it_stops(self):
        pre_stop = build_pod_spec({}, DRIVER).containers[0]["lifecycle"]["preStop"]["exec"]["command"]
        self.write_stale_markers()

        assert self.run(pre_stop).stdout == ""
        assert list(self.markers.iterdir()) == []

    def test_user_args_are_not_interpreted_by_the_shell(self):
        self.stub_program("nvidia-toolkit", 'printf "%s\\n" "$IS_HOST_DRIVER" "$@"')
        args = ["a b", "; echo c", "`echo d`"]
        assert self.start(TOOLKIT, {"toolkit": {"args": args}})[-4:] == ["true", *args]

    def test_device_plugin_enables_loaded_modules_unless_overridden(self):
        self.stub_program("nvidia-device-plugin", 'echo "$GDRCOPY_ENABLED,$GDS_ENABLED,$MOFED_ENABLED"')
        assert self.start("nvidia-device-plugin-daemonset")[-1] == ",,"
        (self.root / "modules").write_text("gdrdrv 1 0\nnvidia_fs 1 0\n")
        assert self.start("nvidia-device-plugin-daemonset", MOFED_ENABLED="false")[-1] == "true,true,false"

    def test_mig_manager_stops_host_clients_only_for_a_host_driver(self):
        self.stub_program("nvidia-mig-manager", 'echo "$WITH_SHUTDOWN_HOST_GPU_CLIENTS"')
        assert self.start("nvidia-mig-manager")[-1] == "true"
        (self.markers / "driver-ready").write_text("IS_HOST_DRIVER=false\n")
        assert self.start("nvidia-mig-manager")[-1] == "false"

    def test_sidecar_waits_for_the_driver_and_is_ready_once_its_module_is_loaded(self):
        self.stub_program("sleep", f"mkdir {self.root}/sources")
        self.stub_program("nvidia-gds-driver", f'echo "$@"; echo "nvidia_fs 1 0" >>{self.root}/modules')
        sidecar = build_pod_spec({"gds": {"enabled": True}}, DRIVER).containers[1]
        probe = sidecar["startupProbe"]["exec"]["command"]

        assert self.run(probe).returncode == 1
        assert self.run(sidecar.command_line).stdout == "Waiting for the driver\ninstall\n"
        assert self.run(probe).returncode == 0

    @pytest.mark.parametrize(
        ("daemons_status", "waits"), [(None, False), ("Ready\n", False), ("NotReady\n", True), ("", True)]
    )
    def test_validation_starts_only_once_the_drivers_daemons_are_up(self, daemons_status, waits):
        status_file = self.markers / ".driver-daemons-status"
        if daemons_status is not None:
            status_file.write_text(daemons_status)
        self.stub_program("sleep", f"echo Ready >{status_file}")

        result = self.run(
            build_pod_spec({"driver": {"enabled": False}}, "nvidia-operator-validator").init_containers[0]["command"]
        )

        assert (result.returncode, "Waiting for the driver's daemons" in result.stdout) == (0, waits)

    def test_operands_wait_for_the_toolkit(self):
        result = self.run(build_pod_spec({}, "nvidia-dcgm-exporter").init_containers[0]["command"])
        assert (result.returncode, result.stdout) == (0, "Waiting for the validator to write toolkit-ready\n")
