"""These tests say what the images of earlier charts need from their pods."""

import re
import subprocess

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.warnings import policy_warnings
from plugins.module_utils._operands.base import scripts
from plugins.module_utils._operands.base.operand import Facts
from plugins.module_utils._operands.sandbox.cc_manager import cc_manager
from plugins.module_utils._values.parse import SpecInput, parse

from .test_operands import TOOLKIT, build_objects, build_pod_spec, env

PLUGIN = "nvidia-device-plugin-daemonset"
NFD = "gpu-operator-node-feature-discovery"
SANDBOX = {"sandboxWorkloads": {"enabled": True}, "vgpuDeviceManager": {"enabled": False}}

_SECTIONS = "validator toolkit devicePlugin dcgm dcgmExporter migManager vfioManager vgpuDeviceManager ccManager"
# Each line has the versions of those sections, and then those of the driver manager and of NFD.
_CHARTS = """
v24.9.0 v1.17.0-ubuntu20.04 v0.17.0-ubi9 3.3.8-1 3.3.8-3.6.0 v0.10.0 12.6.2-base-ubi9 v0.2.8 v0.1.1 v0.7.0 v0.16.6
v24.9.2 v1.17.4-ubuntu20.04 v0.17.0 3.3.9-1 3.3.9-3.6.1 v0.10.0 12.6.3-base-ubi9 v0.2.8 v0.1.1 v0.7.0 v0.16.6
v25.3.0 v1.17.5-ubuntu20.04 v0.17.1 4.1.1-2 4.1.1-4.0.4 v0.12.1 12.8.1-base-ubi9 v0.3.0 v0.1.1 v0.8.0 v0.17.2
v25.3.4 v1.17.8-ubuntu20.04 v0.17.4 4.3.1-1 4.3.1-4.4.0 v0.12.3 13.0.1-base-ubi9 v0.4.0 v0.1.1 v0.8.1 v0.17.3
v25.10.1 v1.18.1 v0.18.1 4.4.2-1 4.4.2-4.7.0 v0.13.1 13.0.1-base-ubi9 v0.4.1 v0.1.1 v0.9.1 v0.18.2
v26.3.3 v1.19.1 v0.19.3 4.5.2-1 4.5.3-4.8.2 v0.14.2 v0.11.0 v0.4.2 v0.4.0 v0.11.0 v0.18.3
"""
CHARTS = {line.split()[0]: line.split() for line in _CHARTS.strip().splitlines()}


def chart(release, **overrides):
    *versions, manager, nfd = CHARTS[release]
    spec = {name: {"version": version} for name, version in zip(_SECTIONS.split(), versions, strict=True)}
    spec |= {"gfd": spec["devicePlugin"], "driver": {"manager": {"version": manager}}, "nfd": {"image": {"tag": nfd}}}
    return spec | overrides


def main_env(spec, name, **facts):
    return env(build_pod_spec(spec, name, **facts).containers[0])


def default_file(spec, config_map):
    return yaml.load(build_objects(spec)["ConfigMap", config_map]["data"]["config.yaml"], yaml.CSafeLoader)


@pytest.mark.parametrize("cdi", [False, True])
@pytest.mark.parametrize("release", CHARTS)
def test_every_image_of_a_chart_is_accepted_in_its_version(release, cdi):
    given = chart(release, cdi={"enabled": cdi}, sandboxWorkloads={"enabled": True})
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", given))
    assert all(spec.dump()[name]["version"] == given[name]["version"] for name in _SECTIONS.split())


@pytest.mark.parametrize(("cdi_default", "mode"), [(False, None), (True, "cdi")])
def test_toolkit_before_1_18_does_cdi_through_nvidias_runtime(cdi_default, mode):
    spec = chart("v24.9.2", cdi={"enabled": True, "default": cdi_default})
    # That chart's values have this variable.
    spec["devicePlugin"] = {**spec["devicePlugin"], "env": [{"name": "DEVICE_LIST_STRATEGY", "value": "envvar"}]}
    toolkit, plugin = main_env(spec, TOOLKIT), main_env(spec, PLUGIN)

    assert plugin["DEVICE_LIST_STRATEGY"] == "envvar,cdi-annotations"
    assert plugin["CDI_ANNOTATION_PREFIX"] == toolkit["NVIDIA_CONTAINER_RUNTIME_MODES_CDI_ANNOTATION_PREFIXES"]
    assert "NVIDIA_RUNTIME_SET_AS_DEFAULT" not in toolkit
    assert toolkit.get("NVIDIA_CONTAINER_RUNTIME_MODE") == mode
    assert not any("cdi.default" in warning for warning in policy_warnings(ClusterPolicySpec.model_validate(spec)))


@pytest.mark.parametrize(
    ("spec", "strategy"),
    [
        (chart("v25.10.1"), "cdi-annotations,cdi-cri"),
        (chart("v25.3.4", toolkit={}), "cdi-annotations,cdi-cri"),
        (chart("v25.3.4", toolkit={"enabled": False}), "cdi-annotations,cdi-cri"),
        (chart("v25.3.4", toolkit={"enabled": False}, cdi={"default": False}), "envvar,cdi-annotations"),
        (chart("v25.3.4", cdi={"enabled": False}), "envvar"),
    ],
)
def test_plugin_lists_devices_as_the_toolkit_expects(spec, strategy):
    assert main_env(spec, PLUGIN)["DEVICE_LIST_STRATEGY"] == strategy


def test_plugin_0_15_has_other_variables_for_its_hook_and_the_driver():
    container = build_pod_spec({"devicePlugin": {"version": "v0.15.0-ubi8"}}, PLUGIN).containers[0]
    assert env(container)["NVIDIA_CTK_PATH"] == "/usr/local/nvidia/toolkit/nvidia-ctk"
    command = [*container["command"][4:-1], "/usr/bin/printenv", "CONTAINER_DRIVER_ROOT"]
    assert subprocess.check_output(command, env={"DRIVER_ROOT_CTR_PATH": "/host"}, text=True) == "/host\n"


def test_toolkit_before_1_18_is_given_crios_drop_in_as_its_only_file():
    pod = build_pod_spec(chart("v25.3.4"), TOOLKIT, runtime="crio")
    assert env(pod.containers[0])["RUNTIME_CONFIG"] == "/runtime/config-dir/99-nvidia.conf"
    assert "/etc/crio/crio.conf.d" in pod.host_paths
    assert "/etc/crio" not in pod.host_paths


@pytest.mark.parametrize(("release", "sees_driver"), [("v24.9.2", True), ("v25.3.0", False)])
def test_gfd_0_17_0_reads_the_imex_configuration_beside_the_driver(release, sees_driver):
    assert ("/run/nvidia/driver" in build_pod_spec(chart(release), "gpu-feature-discovery").host_paths) == sees_driver


@pytest.mark.parametrize(("release", "is_probed"), [("v24.9.2", False), ("v25.3.0", True)])
def test_exporter_3_is_not_killed_while_it_waits_for_its_first_metrics(release, is_probed):
    container = build_pod_spec(chart(release), "nvidia-dcgm-exporter").containers[0]
    assert ("livenessProbe" in container) == is_probed
    assert "readinessProbe" in container


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"dcgmExporter": {"version": "4.1.1-4.0.4-ubuntu22.04", "enablePodLabels": True}}, "enablePodLabels"),
        ({"nfd": {"image": {"tag": "v0.17.3"}, "worker": {"port": 9000}}}, "nfd.worker.port"),
    ],
)
def test_setting_that_an_image_does_not_know_gets_a_warning(spec, path):
    (warning,) = policy_warnings(ClusterPolicySpec.model_validate(spec))
    assert path in warning


@pytest.mark.parametrize(("release", "variable"), [("v25.10.1", "CONFIG_FILE"), ("v26.3.3", "DEFAULT_CONFIG_FILE")])
def test_mig_manager_before_0_14_exits_without_config_file(release, variable):
    pod = build_pod_spec(chart(release), "nvidia-mig-manager")
    (layouts,) = (volume["configMap"] for volume in pod["volumes"] if volume["name"] == "default-mig-parted-config")
    files = [item["path"] for item in layouts.get("items", [])] or ["config.yaml"]
    assert [env(pod.containers[0])[variable]] == [f"/mig-parted-config/{name}" for name in files]


@pytest.mark.parametrize(("release", "only_plain"), [("v24.9.2", True), ("v25.3.0", True), ("v25.3.4", False)])
def test_mig_manager_before_0_12_3_parses_only_letters_after_a_plus(release, only_plain):
    layouts = default_file(chart(release), "default-mig-parted-config")["mig-configs"]
    profiles = {profile for layout in layouts.values() for entry in layout for profile in entry.get("mig-devices", {})}
    assert all(re.fullmatch(r"\dg\.\d+gb(\+[a-z]+)?", profile) for profile in profiles) == only_plain
    assert "1g.10gb+me" in profiles


@pytest.mark.parametrize(
    ("release", "layout", "device", "instances"),
    [
        ("v25.3.0", "all-1g.24gb", "2941", {"1g.24gb": 7}),
        ("v25.3.0", "all-balanced", "2941", {"1g.24gb": 2, "2g.47gb": 1, "3g.95gb": 1}),
        ("v25.3.4", "all-balanced", "2941", {"1g.23gb": 2, "2g.47gb": 1, "3g.93gb": 1}),
        ("v24.9.2", "all-1g.24gb", "2342", {"1g.24gb": 4}),
        ("v25.3.4", "all-1g.35gb", "233B", {"1g.35gb": 4}),
    ],
)
def test_mig_layout_keeps_the_meaning_that_it_had_beside_its_manager(release, layout, device, instances):
    entries = default_file(chart(release), "default-mig-parted-config")["mig-configs"][layout]
    device_id = f"0x{device}10DE"
    matching = [entry["mig-devices"] for entry in entries if device_id in entry.get("device-filter", [device_id])]
    assert matching == [instances]


@pytest.mark.parametrize("release", ["v24.9.2", "v25.3.4"])
def test_nfd_before_0_18_has_no_port_flag_and_answers_over_grpc(release):
    objects = build_objects(chart(release))
    master, worker, gc = (
        objects[kind, f"{NFD}-{role}"].pod_spec.containers[0]
        for kind, role in (("Deployment", "master"), ("DaemonSet", "worker"), ("Deployment", "gc"))
    )
    assert [container.get("args") for container in (master, worker, gc)] == [None, None, ["-gc-interval=1h"]]
    probes = [
        master["startupProbe"],
        *(part[f"{kind}Probe"] for part in (master, worker) for kind in ("liveness", "readiness")),
    ]
    assert all(probe["grpc"] == {"port": 8082} and "httpGet" not in probe for probe in probes)
    assert not any(key.endswith("Probe") for key in gc)


@pytest.mark.parametrize(("release", "has_gfx"), [("v25.3.4", False), ("v25.10.1", True)])
def test_vgpu_device_manager_before_0_4_1_rejects_graphics_types(release, has_gfx):
    names = default_file(chart(release, sandboxWorkloads={"enabled": True}), "default-vgpu-devices-config")[
        "vgpu-configs"
    ]
    assert any(name.endswith("GFX") for name in names) == has_gfx
    assert "A100-1-5CME" in names


def test_kubevirt_plugin_before_1_5_is_started_by_name():
    spec = {**SANDBOX, "sandboxDevicePlugin": {"version": "v1.2.10"}}
    container = build_pod_spec(spec, "nvidia-sandbox-device-plugin-daemonset").containers[0]
    assert container["command"] == ["nvidia-kubevirt-gpu-device-plugin"]


def test_cc_manager_before_0_3_is_told_its_gpus_and_needs_no_kata_mode():
    def build(**section):
        spec = ClusterPolicySpec.model_validate({**SANDBOX, "ccManager": {"version": "v0.1.1", **section}})
        return cc_manager(spec, Facts("ns"))

    from_chart, only_pinned = build(env=[{"name": "CC_CAPABLE_DEVICE_IDS", "value": "0x2331"}]), build()

    assert (from_chart.enabled, only_pinned.enabled) == (True, False)
    assert from_chart.objects[-1].pod_spec.node_selector["nvidia.com/cc.capable"] == "true"
    assert env(from_chart.objects[-1].pod_spec.containers[0])["CC_CAPABLE_DEVICE_IDS"] == "0x2331"
    assert "0x2330" in env(only_pinned.objects[-1].pod_spec.containers[0])["CC_CAPABLE_DEVICE_IDS"]


class PciBus:
    """This is a folder like /sys/bus/pci, on which the commands of the VFIO manager's pod can run."""

    def __init__(self, root):
        self.root = root
        pod = build_pod_spec(chart("v25.3.4", **SANDBOX), "nvidia-vfio-manager")
        self.container = pod.containers[0]
        for driver in ("vfio-pci", "other"):
            (root / "drivers" / driver).mkdir(parents=True)

    def add(self, address, vendor, device_class, driver=""):
        device = self.root / "devices" / address
        device.mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n")
        (device / "class").write_text(f"{device_class}\n")
        if driver:
            (device / "driver").symlink_to(self.root / "drivers" / driver)
            (self.root / "drivers" / driver / address).symlink_to(device)
        return device

    def run(self, command):
        """Return the exit status. Each write to the bus is appended, so that all of them can be read afterwards."""
        script = scripts.MANAGE_VFIO.replace("/sys/bus/pci", str(self.root)).replace('>"$pci', '>>"$pci')
        replacements = {
            scripts.MANAGE_VFIO: script.replace("chroot /host modprobe", f"echo >{self.root}/loaded"),
            scripts.RUN_AND_HOLD: scripts.RUN_AND_HOLD.replace("while true; do sleep 86400; done", ""),
        }
        assert scripts.MANAGE_VFIO in command
        return subprocess.run([replacements.get(word, word) for word in command], check=False).returncode

    def written(self, path):
        file = self.root / path
        return file.read_text().split() if file.exists() else []


@pytest.fixture
def bus(tmp_path):
    bus = PciBus(tmp_path)
    bus.add("0000:01:00.0", "0x10de", "0x030200")
    bus.add("0000:02:00.0", "0x10de", "0x030200", "vfio-pci")
    graphics = bus.add("0000:03:00.0", "0x10de", "0x030000", "other")
    (graphics / "consumer:pci:0000:03:00.1").symlink_to(bus.add("0000:03:00.1", "0x10de", "0x040300", "other"))
    bus.add("0000:04:00.0", "0x10de", "0x068000", "other")
    bus.add("0000:05:00.0", "0x1a03", "0x030000", "other")
    return bus


def test_cuda_image_binds_the_gpus_that_vfio_does_not_have_yet(bus):
    assert bus.run([*bus.container["command"], *bus.container["args"]]) == 0

    assert bus.written("loaded") == ["vfio-pci"]
    assert bus.written("drivers/other/unbind") == ["0000:03:00.0", "0000:03:00.1"]
    assert bus.written("drivers/vfio-pci/bind") == ["0000:01:00.0", "0000:03:00.0", "0000:03:00.1"]
    assert bus.written("devices/0000:01:00.0/driver_override") == ["vfio-pci"]
    assert bus.written("drivers/vfio-pci/unbind") == []


def test_cuda_image_unbinds_the_gpus_when_it_stops(bus):
    assert bus.run(bus.container["lifecycle"]["preStop"]["exec"]["command"]) == 0
    assert bus.written("drivers/vfio-pci/unbind") == ["0000:02:00.0"]
    assert bus.written("drivers/vfio-pci/bind") == []


@pytest.mark.parametrize(
    ("args", "status", "bound"), [(["bind", "-d", "0000:01:00.0"], 0, ["0000:01:00.0"]), (["bind"], 2, [])]
)
def test_cuda_image_binds_only_what_its_arguments_name(bus, args, status, bound):
    assert bus.run([*bus.container["command"], *args]) == status
    assert bus.written("drivers/vfio-pci/bind") == bound
