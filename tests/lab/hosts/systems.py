"""This module lists the systems that a test host can imitate.

Each is Debian underneath, with the other system's os-release and package manager.
"""

import platform
from typing import NamedTuple


class System(NamedTuple):
    os_release: str
    # `kernel` is the output of uname -r, and `headers` is the name and version of the package with its headers.
    kernel: str
    headers: tuple[str, str]
    # This is the file name of the signing key in NVIDIA's repository.
    key: str
    # This is how /proc/version names the kernel's compiler.
    compiler: str
    manager: str = "apt"

    @property
    def is_rpm(self):
        return self.manager != "apt"


SYSTEMS = {
    "ubuntu": System(
        'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\nVERSION_CODENAME=noble\n',
        "6.8.0-51-generic",
        ("linux-headers-6.8.0-51-generic", "6.8.0-51.52"),
        "3bf863cc.pub",
        "x86_64-linux-gnu-gcc-13 (Ubuntu 13.3.0-6ubuntu2~24.04) 13.3.0",
    ),
    "ubuntu22": System(
        'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"\nVERSION_CODENAME=jammy\n',
        "6.8.0-1021-aws",
        ("linux-headers-6.8.0-1021-aws", "6.8.0-1021.23~22.04.1"),
        "3bf863cc.pub",
        "x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0-1ubuntu1~22.04) 12.3.0",
    ),
    "debian": System(
        'NAME="Debian GNU/Linux"\nID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n',
        "6.12.43+deb13-cloud",
        ("linux-headers-6.12.43+deb13-cloud", "6.12.43-1"),
        "8793F200.pub",
        "x86_64-linux-gnu-gcc-14 (Debian 14.2.0-19) 14.2.0",
    ),
    "rocky": System(
        'NAME="Rocky Linux"\nID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\n',
        f"5.14.0-570.17.1.el9_6.{platform.machine()}",
        ("kernel-devel", "5.14.0-570.17.1.el9_6"),
        "D42D0685.pub",
        "gcc (GCC) 11.5.0 20240719 (Red Hat 11.5.0-5)",
        "dnf",
    ),
    "sles": System(
        'NAME="SLES"\nID="sles"\nID_LIKE="suse"\nVERSION_ID="15.6"\n',
        "6.4.0-150600.23.47-default",
        ("kernel-default-devel", "6.4.0-150600.23.47.2"),
        "D42D0685.pub",
        "gcc (SUSE Linux) 7.5.0",
        "zypper",
    ),
}
