"""Runs replay on the controller, until a signal asks it to stop."""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

from ..module_utils._ansible.argument_specs import REPLAY
from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..modules.replay import load_task
from ..plugin_utils._resource_action import ResourceAction

# Shorter than the 30 s after which systemd, as we set it up, and a kubelet kill.
_GRACE_SECONDS = 20


class ActionModule(ResourceAction):
    options = REPLAY
    load_task = staticmethod(load_task)
    _is_signalled = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        # Ansible's own handlers end the worker on the spot, with the Lease still held.
        usual = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        is_over = threading.Event()
        threading.Thread(target=self._end_by_force, args=(is_over,), daemon=True).start()
        try:
            return super().run(tmp, task_vars)
        finally:
            is_over.set()
            for number, handler in usual.items():
                signal.signal(number, handler)

    def stop_reason(self) -> str:
        return "It was told to stop." if self._is_signalled else super().stop_reason()

    def local_params(self, params: Json) -> Json:
        def with_file(arguments: Any) -> Any:
            has_file = isinstance(arguments, dict) and isinstance(arguments.get("src"), str)
            return ResourceAction.local_params(self, arguments) if has_file else arguments

        return {**params, "modules": [{name: with_file(one[name]) for name in one} for one in params["modules"]]}

    def remote_arguments(self, arguments: Json) -> Json:
        raise FleetError("replay runs on the controller, so it needs the local connection. Nothing was changed.")

    def _note(self, *_: object) -> None:
        self._is_signalled = True

    def _end_by_force(self, is_over: threading.Event) -> None:
        """A loop that hangs, as in a credential helper, must not outlive its ansible-playbook either."""
        while not self.stop_reason():
            if is_over.wait(1):
                return
        if not is_over.wait(_GRACE_SECONDS):
            # The worker leads a process group of its own.
            os.killpg(os.getpid(), signal.SIGKILL)
