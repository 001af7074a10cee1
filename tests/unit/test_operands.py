import subprocess

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._operands.base import scripts
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import operands_of

DRIVER, TOOLKIT = "nvidia-driver-daemonset", "nvidia-container-toolkit-daemonset"


def built(data, os_tag="ubuntu24.04", **facts):
    facts = Facts("ns", driver_sets=[DriverDaemonSet(DRIVER, Placement(POLICY_POOL, os_tag))], needs_nfd=True, **facts)
    operands = operands_of(ClusterPolicySpec.model_validate(data), facts)
    return {(obj["kind"], obj["metadata"]["name"]): obj for operand in operands for obj in operand.objects}


def pod(data, name, **facts):
    return built(data, **facts)["DaemonSet", name].pod_spec


def env(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def host_paths(spec):
    return {volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}


def test_default_mig_layouts():
    text = built({})["ConfigMap", "default-mig-parted-config"]["data"]["config.yaml"]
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
    before, after = (env(pod({"driver": one}, DRIVER)["containers"][0]) for one in ({}, driver))
    assert (before["DRIVER_CONFIG_DIGEST"] != after["DRIVER_CONFIG_DIGEST"]) == changes


def test_sidecars_image_is_part_of_the_install():
    digests = {
        env(pod({"gds": {"enabled": True, "version": v}}, DRIVER)["containers"][0])["DRIVER_CONFIG_DIGEST"]
        for v in "12"
    }
    assert len(digests) == 2


def test_hosts_network_driver_is_built_against():
    spec = pod({"driver": {"rdma": {"enabled": True, "useHostMofed": True}}}, DRIVER)
    assert "/usr/src" in host_paths(spec)
    assert [env(container)["USE_HOST_MOFED"] for container in spec.all_containers] == ["true"] * 3


def test_driver_gets_the_places_of_its_system():
    assert "/etc/pki/entitlement" in host_paths(pod({}, DRIVER, os_tag="rhel9"))
    assert "/etc/SUSEConnect" in host_paths(pod({}, DRIVER, os_tag="sles15.6"))
    mirrored = pod(
        {"driver": {"repoConfig": {"configMapName": "r"}}}, DRIVER, os_tag="rhel9", config_maps={"r": {"a.repo": ""}}
    )
    assert "/etc/pki/entitlement" not in host_paths(mirrored)
    assert mirrored["containers"][0]["volumeMounts"][-1]["mountPath"] == "/etc/yum.repos.d/a.repo"


def test_toolkit_reaches_each_runtime():
    assert {"/etc/crio", "/etc/crio/crio.conf.d"} <= host_paths(pod({}, TOOLKIT, runtime="crio"))
    assert env(pod({}, TOOLKIT, runtime="docker")["containers"][0])["DOCKER_SOCKET"] == "/runtime/sock-dir/docker.sock"
    assert "runtimeClassName" not in pod({"cdi": {"enabled": False}}, "nvidia-dcgm-exporter", runtime="crio")


def test_pull_secrets_of_init_containers_reach_the_pod():
    data = {"validator": {"imagePullSecrets": ["a"]}, "gfd": {"imagePullSecrets": ["b", "a"]}}
    assert pod(data, "gpu-feature-discovery")["imagePullSecrets"] == [{"name": "b"}, {"name": "a"}]


def test_every_mount_has_its_volume_even_when_paths_look_alike():
    objects = built({"toolkit": {"installDir": "/run/nvidia-toolkit"}, "devicePlugin": {"config": {"name": "config"}}})
    for spec in (obj.pod_spec for (kind, _), obj in objects.items() if kind == "DaemonSet"):
        mounted = {mount["name"] for container in spec.all_containers for mount in container.get("volumeMounts", [])}
        assert sorted(mounted) == sorted(volume["name"] for volume in spec["volumes"])
    assert {"/run/nvidia-toolkit", "/run/nvidia/toolkit"} <= host_paths(objects["DaemonSet", TOOLKIT].pod_spec)


class TestScripts:
    """The deployed command lines, run with the node's directories moved and NVIDIA's programs stood in for."""

    @pytest.fixture(autouse=True)
    def node(self, tmp_path):
        self.root, self.markers = tmp_path, tmp_path / "validations"
        self.markers.mkdir()
        (tmp_path / "refcnt").touch()
        (tmp_path / "modules").write_text("nvidia 1 0\n")
        self.program("nvidia-smi", "true")
        self.program(
            "sleep", f"echo IS_HOST_DRIVER=true >{self.markers}/driver-ready; touch {self.markers}/toolkit-ready"
        )

    def program(self, name, body):
        (self.root / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.root / name).chmod(0o755)

    def run(self, command, **variables):
        moves = {
            scripts.VALIDATIONS: self.markers,
            "/sys/module/nvidia": self.root,
            "/proc/modules": self.root / "modules",
            "/run/nvidia/driver/usr/src": self.root / "sources",
        }
        for old, new in moves.items():
            command = [word.replace(old, str(new)) for word in command]
        variables["PATH"] = f"{self.root}:/usr/bin:/bin"
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, check=False)

    def start(self, name, data=None, **variables):
        main = pod(data or {}, name)["containers"][0]
        return self.run(main["command"] + main.get("args", []), **variables).stdout.splitlines()

    def probe(self, **variables):
        return self.run(pod({}, DRIVER)["containers"][0]["startupProbe"]["exec"]["command"], **variables)

    @pytest.mark.parametrize("sentinel", [None, "Ready\n"])
    def test_probe_passes_and_writes_the_marker(self, sentinel):
        if sentinel:
            (self.markers / ".driver-daemons-status").write_text(sentinel)
        assert self.probe(GDS_ENABLED="true").returncode == 0
        assert yaml.safe_load((self.markers / ".driver-ctr-ready").read_text()) == {
            "GDRCOPY_ENABLED": False,
            "GDS_ENABLED": True,
            "GPU_DIRECT_RDMA_ENABLED": False,
        }

    @pytest.mark.parametrize("fault", ["module", "NotReady", "nvidia-smi"])
    def test_probe_fails_and_says_why(self, fault):
        {
            "module": (self.root / "refcnt").unlink,
            "NotReady": lambda: (self.markers / ".driver-daemons-status").write_text("NotReady\n"),
            "nvidia-smi": lambda: self.program("nvidia-smi", "false"),
        }[fault]()
        probe = self.probe()
        assert (probe.returncode, fault in probe.stdout) == (1, True)
        assert not (self.markers / ".driver-ctr-ready").exists()

    def test_driver_clears_its_markers_on_start_and_on_stop(self):
        self.program("nvidia-driver", f'ls -A {self.markers}; echo "$@"')
        stop = pod({}, DRIVER)["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
        for act, printed in ((lambda: self.start(DRIVER), ["init"]), (lambda: self.run(stop).stdout.split(), [])):
            for name in (".driver-ctr-ready", ".driver-daemons-status"):
                (self.markers / name).write_text("NotReady")
            assert act() == printed
            assert list(self.markers.iterdir()) == []

    def test_users_args_stay_text(self):
        self.program("nvidia-toolkit", 'printf "%s\\n" "$IS_HOST_DRIVER" "$@"')
        args = ["a b", "; echo c", "`echo d`"]
        assert self.start(TOOLKIT, {"toolkit": {"args": args}})[-4:] == ["true", *args]

    def test_plugin_turns_on_what_is_loaded_unless_told_otherwise(self):
        self.program("nvidia-device-plugin", 'echo "$GDRCOPY_ENABLED,$GDS_ENABLED,$MOFED_ENABLED"')
        assert self.start("nvidia-device-plugin-daemonset")[-1] == ",,"
        (self.root / "modules").write_text("gdrdrv 1 0\nnvidia_fs 1 0\n")
        assert self.start("nvidia-device-plugin-daemonset", MOFED_ENABLED="false")[-1] == "true,true,false"

    def test_mig_manager_stops_host_clients_only_for_a_host_driver(self):
        self.program("nvidia-mig-manager", 'echo "$WITH_SHUTDOWN_HOST_GPU_CLIENTS"')
        assert self.start("nvidia-mig-manager")[-1] == "true"
        (self.markers / "driver-ready").write_text("IS_HOST_DRIVER=false\n")
        assert self.start("nvidia-mig-manager")[-1] == "false"

    def test_sidecar_waits_for_the_driver_and_is_ready_once_its_module_is_loaded(self):
        self.program("sleep", f"mkdir {self.root}/sources")
        self.program("nvidia-gds-driver", f'echo "$@"; echo "nvidia_fs 1 0" >>{self.root}/modules')
        sidecar = pod({"gds": {"enabled": True}}, DRIVER)["containers"][1]
        probe = sidecar["startupProbe"]["exec"]["command"]

        assert self.run(probe).returncode == 1
        assert self.run(sidecar["command"] + sidecar["args"]).stdout == "Waiting for the driver\ninstall\n"
        assert self.run(probe).returncode == 0

    @pytest.mark.parametrize(
        ("sentinel", "waits"), [(None, False), ("Ready\n", False), ("NotReady\n", True), ("", True)]
    )
    def test_validation_starts_only_once_the_drivers_daemons_are_up(self, sentinel, waits):
        status = self.markers / ".driver-daemons-status"
        if sentinel is not None:
            status.write_text(sentinel)
        self.program("sleep", f"echo Ready >{status}")

        gate = self.run(
            pod({"driver": {"enabled": False}}, "nvidia-operator-validator")["initContainers"][0]["command"]
        )

        assert (gate.returncode, "Waiting for the driver's daemons" in gate.stdout) == (0, waits)

    def test_operands_wait_for_the_toolkit(self):
        waited = self.run(pod({}, "nvidia-dcgm-exporter")["initContainers"][0]["command"])
        assert (waited.returncode, waited.stdout) == (0, "Waiting for the validator to write toolkit-ready\n")
