"""Run a cluster module that takes `src`, which names a file on the controller."""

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
from ._cluster_action import ClusterAction, is_in_collection
from ._transfer import send_file


class ResourceAction(ClusterAction):
    @classmethod
    def finalize_task_arg(cls, name: str, value: Any, templar: Any, context: Any) -> Any:
        """Check the spec's size limits before templating, which expands every YAML alias."""
        if name == "spec":
            try:
                refuse_oversized([value, templar.available_variables.get("operands_spec")], "spec")
            except FleetError as error:
                raise AnsibleError(str(error)) from None
        return super().finalize_task_arg(name, value, templar, context)

    def local_params(self, params: Json) -> Json:
        if not params["src"]:
            return params
        path = self._find_file(params["src"])
        return {**params, "src": str(path), "src_label": params["src"], **self._vault_arguments(path, params["src"])}

    def remote_arguments(self, arguments: Json) -> Json:
        if not arguments.get("src"):
            return arguments
        src = str(arguments["src"])
        path = self._find_file(src)
        if vault_arguments := self._vault_arguments(path, src):
            return {**arguments, **vault_arguments}
        return {**arguments, "src": send_file(self, str(path), path.name)}

    def _vault_arguments(self, path: Path, label: str) -> Json:
        """Return the `vaulted` option with the file's decrypted content, or no option if the file is not a vault.

        The content stays in memory, so a killed run leaves no copy behind.
        """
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

    def _find_file(self, src: str) -> Path:
        """Search for the file as the `copy` module does, and then in the working directory."""
        src = os.path.expanduser(src)
        candidates: list[Path] = []
        for base in map(Path, self._task.get_search_path()):
            # A user's values file may have the same name as one of our playbooks, such as cluster.yml.
            if not is_in_collection(base):
                candidates += [base / "files" / src, base / src]
        candidates = list(dict.fromkeys([*candidates, Path(src).absolute()]))
        for path in candidates:
            if path.is_file():
                return path
        raise FleetError(f"src: there is no file {src}. Looked for {', '.join(map(str, candidates))}.")
