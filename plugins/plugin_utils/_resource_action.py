"""Runs a module that takes `src` on the controller, where that file is."""

from __future__ import annotations

import os
from pathlib import Path

from ansible.errors import AnsibleError

from ..module_utils._data import Json
from ..module_utils._errors import FleetError
from ._cluster_action import ClusterAction
from ._transfer import send_file

_OWN_CONTENT = [Path(__file__).resolve().parents[2] / name for name in ("playbooks", "roles")]


class ResourceAction(ClusterAction):
    def local_params(self, params: Json) -> Json:
        return {**params, "src": self._readable(params["src"]), "src_label": params["src"]} if params["src"] else params

    def remote_arguments(self, arguments: Json) -> Json:
        if not arguments.get("src"):
            return arguments
        source = self._readable(str(arguments["src"]))
        return {**arguments, "src": send_file(self, source, os.path.basename(arguments["src"]))}

    def _readable(self, src: str) -> str:
        """The path of the file, or of a decrypted copy. It is looked for as `copy` does, then where the user is."""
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
        try:
            return str(self._loader.get_real_file(str(found)))
        except AnsibleError as error:
            raise FleetError(f"{src} cannot be read: {error.message}") from error
