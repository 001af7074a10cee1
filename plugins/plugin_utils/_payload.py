"""Collect the files that are sent to hosts: the controller's Python packages, and the code that our units run."""

from __future__ import annotations

import io
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from ..module_utils._common.data import major_minor
from ..module_utils._common.errors import FleetError

_CODE = Path(__file__).parents[1] / "module_utils"


def nvml_binding_path() -> Path:
    # Version 13.580 misreads the fabric state that a 535 driver reports.
    return _package_path("nvidia-ml-py", (13, 620), "pynvml.py")


def agent_files() -> dict[str, bytes]:
    """Return the files that our units run, by name: the agent as a zip archive, and the NVML binding."""
    # tasks.py is left out because it imports Ansible, and the dated facts because their updates would restart units.
    paths = [path for path in _CODE.glob("_host/*.py") if path.name != "tasks.py"]
    paths += [_CODE / "_versions" / name for name in ("__init__.py", "gpus.py")]
    agent = {f"gpufleet/{path.relative_to(_CODE)}": path.read_bytes() for path in paths} | {"gpufleet/__init__.py": b""}
    return {
        "agent.pyz": _zip({**agent, "__main__.py": b"from gpufleet._host.agent import main\n\nmain()\n"}),
        "pynvml.py": nvml_binding_path().read_bytes(),
    }


def tomlkit_archive() -> bytes:
    """Return tomlkit as a zip archive, from which Python can import."""
    sources = _package_path("tomlkit", (0, 13), "tomlkit").glob("*.py")
    return _zip({f"tomlkit/{path.name}": path.read_bytes() for path in sources})


def _zip(files: Mapping[str, bytes]) -> bytes:
    """Return a reproducible archive, so that a host sees a change only when the content has changed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    return buffer.getvalue()


def _package_path(name: str, min_version: tuple[int, int], path: str) -> Path:
    """Return a path inside an installed distribution, or raise FleetError if it is missing or too old.

    The distribution is looked up by name, because another one on PyPI may have a module of the same name.
    """
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        state = "missing"
    else:
        if major_minor(package.version) >= min_version:
            return Path(str(package.locate_file(path)))
        state = f"too old ({package.version})"
    requirement = f"'{name}>={min_version[0]}.{min_version[1]}'"
    raise FleetError(
        f"The controller's Python package {name} is {state}. Run: {sys.executable} -m pip install {requirement}"
    )
