"""Sends the controller's nvidia-ml-py along with a module, so that hosts need nothing from pip."""

from __future__ import annotations

import sys
from importlib import metadata

from ansible.plugins.action import ActionBase

from ..module_utils._data import Json, release_of
from ..module_utils._errors import FleetError
from ._transfer import send_file

# 13.580 misreads the fabric state that a 535 driver gives.
_PACKAGE, _OLDEST = "nvidia-ml-py", (13, 620)


class NvmlAction(ActionBase):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        try:
            arguments = self.arguments(dict(self._task.args))
            if not arguments.get("nvml_binding"):
                arguments["nvml_binding"] = send_file(self, _binding(), "pynvml.py")
            return dict(self._execute_module(module_args=arguments, task_vars=task_vars))
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def arguments(self, given: Json) -> Json:
        return given


def _binding() -> str:
    """Found by its package, since another one on PyPI has a module of the same name."""
    try:
        package = metadata.distribution(_PACKAGE)
    except metadata.PackageNotFoundError:
        state = "missing"
    else:
        if release_of(package.version) >= _OLDEST:
            return str(package.locate_file("pynvml.py"))
        state = f"too old ({package.version})"
    wanted = f"'{_PACKAGE}>={_OLDEST[0]}.{_OLDEST[1]}'"
    raise FleetError(
        f"The controller's Python package {_PACKAGE} is {state}. Run: {sys.executable} -m pip install {wanted}"
    )
