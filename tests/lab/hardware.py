"""This module simulates a host's hardware: a PCI tree, and the state files of the fake NVML library in nvml.c."""

import subprocess
from pathlib import Path

H100, NVSWITCH = 0x2330, 0x22A3
DRIVER = "580.105.08"


def build_nvml(directory, *flags):
    """Compile the fake NVML library into the directory, and return the directory for LD_LIBRARY_PATH."""
    source, library = Path(__file__).with_name("nvml.c"), directory / "libnvidia-ml.so.1"
    flags = ("-Wall", "-Werror", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", *flags)
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return directory


def _write(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        if value is None:
            (directory / name).unlink(missing_ok=True)
        else:
            (directory / name).write_text(str(value))


class Hardware:
    def __init__(self, root):
        self.root, self.state, self.count = root, root / "nvml", 0
        self.set(driver_version=DRIVER, version=f"13.{DRIVER}", cuda_version=13000)

    def set(self, gpu=None, fail=None, **files):
        """Write state files of the system or of a GPU. `fail` maps NVML functions, without their prefix, to a code."""
        files |= {f"fail.{function}": code for function, code in (fail or {}).items()}
        _write(self.state if gpu is None else self.state / f"gpu{gpu}", files)

    def add_device(self, address, device, vendor=0x10DE, kind=0x030200, links=None, **files):
        """Add a PCI device. `links` maps the names of its symbolic links, such as `driver`, to their targets."""
        directory = self.root / "sys/bus/pci/devices" / address
        _write(
            directory, {"vendor": f"{vendor:#06x}\n", "device": f"{device:#06x}\n", "class": f"{kind:#08x}\n", **files}
        )
        for name, target in (links or {}).items():
            (directory / name).symlink_to(f"../../{target}")

    def log(self, *messages):
        """Add records to the kernel's log, in the format of /dev/kmsg."""
        (self.root / "dev").mkdir(exist_ok=True)
        with (self.root / "dev/kmsg").open("a") as file:
            file.writelines("4,812,5000000,-;" + message.replace("\n", "\\x0a") + "\n" for message in messages)

    def add_gpus(self, count, device=H100, **files):
        for index in range(self.count, self.count + count):
            self.add_device(f"0000:{0x1A + index:02x}:00.0", device, links={"driver": "nvidia"})
            identity = {
                "name": "NVIDIA H100 80GB HBM3",
                "uuid": f"GPU-{index}",
                "serial": f"16{index}",
                "vbios": "96.00",
            }
            pci_info = {"bus_id": f"00000000:{0x1A + index:02X}:00.0", "pci_id": device << 16 | 0x10DE}
            self.set(index, **{**identity, **pci_info, "architecture": 9, "mig": 0, "recovery_action": 0, **files})
        self.count += count
        self.set(count=self.count)
