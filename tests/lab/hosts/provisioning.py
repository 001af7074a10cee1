"""This module writes a test host's files before its first boot."""

import shutil

from ..hardware import H100, NVSWITCH, Hardware
from .packages import PROGRAMS, program
from .repositories import URL
from .roots import PYTHON, call
from .systems import SYSTEMS

USER = "admin"
_FABRIC_IN_PROGRESS = {"fabric_state": 2}
# This maps each kind of machine to its GPUs' PCI ID, their state in NVML, and its NVSwitches' PCI ID.
_MACHINES = {
    "pcie": (0x2331, {}, None),
    "hgx": (H100, _FABRIC_IN_PROGRESS, NVSWITCH),
    "hgx-a100": (0x20B2, {"architecture": 7}, 0x1AF1),
    "hgx-b200": (0x2901, _FABRIC_IN_PROGRESS, None),
    "gb200": (0x2941, {"fabric_state": 3}, None),
}
_APT_INSTALL = "apt-get update\napt-get install --yes --no-install-recommends"
# This maps each kind of image to the commands that make it, which run early in the first boot.
_IMAGES = {
    "kernel": f"{_APT_INSTALL} linux-generic",
    "precompiled": f"{_APT_INSTALL} linux-generic linux-modules-nvidia-580-server-open-generic "
    "nvidia-headless-no-dkms-580-server-open nvidia-utils-580-server\necho nvidia >/etc/modules-load.d/nvidia.conf",
    "runfile": """cp -r /srv/lab/runfile/. /
kernel=$(cat /proc/sys/kernel/osrelease)
mkdir -p /lib/modules/$kernel/kernel
mv /usr/src/nvidia /lib/modules/$kernel/kernel/video
depmod $kernel
ldconfig""",
}
_OPENIBD_UNIT = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n"
_BOOT_UNIT = """\
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/hardware
"""


def provision(root, platform, public_key):
    """Write the host's files under `root`. `platform` is an entry of a molecule scenario's `platforms`."""
    system = SYSTEMS[platform["system"]]
    files = {
        "etc/os-release": system.os_release,
        "etc/hostname": f"{platform['name']}\n",
        "etc/hosts": f"127.0.0.1 localhost {platform['name']}\n",
        "etc/sudoers.d/lab": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
        f"home/{USER}/.ssh/authorized_keys": public_key,
        "etc/systemd/system/lab.service": _BOOT_UNIT,
        "etc/systemd/system.conf.d/lab.conf": "[Manager]\nDefaultTimeoutStopSec=5\n",
        "var/lib/lab/osrelease": f"{system.kernel}\n",
        "var/lib/lab/compiler": system.compiler,
        "var/lib/lab/initramfs": "",
    }
    for python in ("3.9", PYTHON):
        files[f"root/.local/lib/python{python}/site-packages/usercustomize.py"] = program("usercustomize.py")
    if image := platform.get("image"):
        files["var/lib/lab/first_boot"] = f"{_IMAGES[image]}\n"
    if platform.get("secure_boot"):
        files["var/lib/lab/secure_boot"] = ""
    # The RDMA stack is `ofed`, or the kernel's own, `inbox`.
    if rdma := platform.get("rdma"):
        files["var/lib/lab/rdma"] = f"{rdma}\n"
        Hardware(root / "var/lib/lab").add_device("0000:0c:00.0", 0x1021, 0x15B3, 0x020700, vpd="ConnectX-7")
    if rdma == "ofed":
        files["usr/lib/systemd/system/openibd.service"] = _OPENIBD_UNIT
    call("useradd", "--prefix", root, "--no-log-init", "--create-home", "--password=*", USER)
    if platform.get("real_packages"):
        (headers,) = (root / "var/cache/apt/archives").glob("linux-headers-[0-9]*-amd64_*")
        files["var/lib/lab/osrelease"] = headers.name.removeprefix("linux-headers-").partition("_")[0] + "\n"
    else:
        files |= _use_lab_repositories(root, platform["system"])
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text)
    for name in ("hardware", "modprobe", "rmmod", "modinfo", "mokutil", "update-initramfs"):
        shutil.copy(PROGRAMS / name, root / "usr/local/sbin")
    units = root / "etc/systemd/system"
    (units / "sysinit.target.wants/lab.service").symlink_to("../lab.service")
    for name in ("apt-daily.timer", "apt-daily-upgrade.timer", "unattended-upgrades.service"):
        (units / name).symlink_to("/dev/null")
    if not platform.get("runtime"):
        (units / "containerd.service").symlink_to("/dev/null")
    _add_hardware(root / "var/lib/lab", platform.get("machine", "hgx"))


def _use_lab_repositories(root, name):
    entry = f"[system]\nname=system\nbaseurl={URL}/system/{name}\nenabled=1\ngpgcheck=0\n"
    rpm = {"etc/rpm/macros": "%_dbpath /var/lib/rpm\n"}
    for path in (root / "var/lib/apt/lists").glob("*_*"):
        path.unlink()
    return {
        "apt": {"etc/apt/sources.list": f"deb [signed-by=/srv/lab/key.asc] {URL}/system/{name} /\n"},
        "dnf": {
            **rpm,
            "etc/yum.repos.d/system.repo": entry,
            "etc/dnf/vars/releasever": "9\n",
            "etc/dnf/plugins/local.conf": "[main]\nenabled=false\n",
        },
        "zypper": {**rpm, "etc/zypp/repos.d/system.repo": f"{entry}autorefresh=1\n"},
    }[SYSTEMS[name].manager]


def _add_hardware(directory, machine):
    hardware = Hardware(directory)
    hardware.add_device("0000:00:01.0", 0x1237, vendor=0x8086, kind=0x060000)
    if machine == "none":
        return
    device, state, switch = _MACHINES[machine]
    hardware.add_gpus(2, device, **state)
    if switch:
        hardware.add_device("0000:05:00.0", switch, kind=0x068000)
    if machine == "hgx-b200":
        hardware.add_device("0000:05:00.0", 0x1021, vendor=0x15B3, kind=0x020700, vpd="SMDL=SW_MNG")
    if machine.startswith("hgx"):
        (directory / "has_switches").touch()
