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
    ),
    "debian": System(
        'NAME="Debian GNU/Linux"\nID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n',
        "6.12.43+deb13-cloud",
        ("linux-headers-6.12.43+deb13-cloud", "6.12.43-1"),
        "8793F200.pub",
    ),
    "rocky": System(
        'NAME="Rocky Linux"\nID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\n',
        f"5.14.0-570.17.1.el9_6.{platform.machine()}",
        ("kernel-devel", "5.14.0-570.17.1.el9_6"),
        "D42D0685.pub",
        "dnf",
    ),
    "sles": System(
        'NAME="SLES"\nID="sles"\nID_LIKE="suse"\nVERSION_ID="15.6"\n',
        "6.4.0-150600.23.47-default",
        ("kernel-default-devel", "6.4.0-150600.23.47.2"),
        "D42D0685.pub",
        "zypper",
    ),
}
