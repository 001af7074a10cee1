"""Runs a module that takes `src` on the controller, where that file is."""

from __future__ import annotations

import base64
import os
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.vault import is_encrypted_file

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.limits import MAX_BYTES, refuse_oversized
from ._cluster_action import ClusterAction
from ._transfer import send_file

_OWN_CONTENT = [Path(__file__).resolve().parents[2] / name for name in ("playbooks", "roles")]


class ResourceAction(ClusterAction):
    @classmethod
    def finalize_task_arg(cls, name: str, value: Any, templar: Any, context: Any) -> Any:
        """Templating writes every alias out, so the limits are checked before it."""
        if name == "spec":
            try:
                refuse_oversized([value, templar.available_variables.get("operands_spec")], "spec")
            except FleetError as error:
                raise AnsibleError(str(error)) from None
        return super().finalize_task_arg(name, value, templar, context)

    def local_params(self, params: Json) -> Json:
        if not params["src"]:
            return params
        path = self._find(params["src"])
        return {**params, "src": str(path), "src_label": params["src"], **self._decrypted(path, params["src"])}

    def remote_arguments(self, arguments: Json) -> Json:
        if not arguments.get("src"):
            return arguments
        src = str(arguments["src"])
        path = self._find(src)
        return {**arguments, **(self._decrypted(path, src) or {"src": send_file(self, str(path), path.name)})}

    def _decrypted(self, path: Path, label: str) -> Json:
        """The option that holds a vaulted file's content. It stays in memory, so a kill leaves no copy behind."""
        try:
            with open(path, "rb") as file:
                if not is_encrypted_file(file, count=64):
                    return {}
                # A vault is a little over four times the size of its content.
                content = file.read(5 * MAX_BYTES)
                if file.read(1):
                    raise FleetError(f"{label} is larger than {MAX_BYTES // 1_000_000} MB.")
            return {"vaulted": {"src": base64.b64encode(self._loader._vault.decrypt(content)).decode()}}
        except OSError as error:
            raise FleetError(f"{label} cannot be read: {error.strerror}.") from error
        except AnsibleError as error:
            raise FleetError(f"{label} cannot be read: {error.message}") from error

    def _find(self, src: str) -> Path:
        """The file is looked for as `copy` does, then where the user is."""
        src = os.path.expanduser(src)
        # Our own playbooks are called cluster.yml and the like, and so may a user's values be.
        searched = [
            Path(base, folder, src)
            for base in self._task.get_search_path()
            if not any(Path(base).resolve().is_relative_to(own) for own in _OWN_CONTENT)
            for folder in ("files", "")
        ]
        places = list(dict.fromkeys([*searched, Path(src).absolute()]))
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise FleetError(f"src: there is no file {src}. Looked for {', '.join(map(str, places))}.")
        return found
