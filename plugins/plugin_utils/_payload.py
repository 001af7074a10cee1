"""What hosts are given: the controller's own Python packages, and the code that our units run."""

from __future__ import annotations

import io
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from ..module_utils._common.data import major_minor
from ..module_utils._common.errors import FleetError

_HOST_CODE = Path(__file__).parents[1] / "module_utils" / "_host"


def binding() -> Path:
    # 13.580 misreads the fabric state that a 535 driver gives.
    return _installed("nvidia-ml-py", (13, 620), "pynvml.py")


def bundle(*, with_toml: bool) -> bytes:
    # tasks.py is the only one that needs Ansible.
    agent = {f"gpufleet/{path.name}": path.read_bytes() for path in _HOST_CODE.glob("*.py") if path.name != "tasks.py"}
    files = {
        "pynvml.py": binding().read_bytes(),
        "agent.pyz": _archive({**agent, "__main__.py": b"from gpufleet.agent import main\n\nmain()\n"}),
    }
    if with_toml:
        sources = _installed("tomlkit", (0, 13), "tomlkit").glob("*.py")
        files |= {f"tomlkit/{path.name}": path.read_bytes() for path in sources}
    return _archive(files)


def _archive(files: Mapping[str, bytes]) -> bytes:
    """The same bytes on every controller, so that a host sees a change only when there is one."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    return buffer.getvalue()


def _installed(name: str, oldest: tuple[int, int], path: str) -> Path:
    """Found by its package, since another one on PyPI may have a module of the same name."""
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        state = "missing"
    else:
        if major_minor(package.version) >= oldest:
            return Path(str(package.locate_file(path)))
        state = f"too old ({package.version})"
    wanted = f"'{name}>={oldest[0]}.{oldest[1]}'"
    raise FleetError(
        f"The controller's Python package {name} is {state}. Run: {sys.executable} -m pip install {wanted}"
    )
