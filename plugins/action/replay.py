"""Run the replay module on the controller, until a signal asks it to stop."""

from __future__ import annotations

import os
import signal
import threading
from types import FrameType
from typing import Any

from ..module_utils._ansible.argument_specs import REPLAY_ARGS
from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..modules.replay import load_task
from ..plugin_utils._resource_action import ResourceAction

# This is shorter than the 30 s after which our systemd unit and a kubelet send SIGKILL.
_GRACE_SECONDS = 20


class ActionModule(ResourceAction):
    options = REPLAY_ARGS
    load_task = staticmethod(load_task)
    # A record of the operator's log stays on one line, for the tools that collect it.
    progress_width = 600
    _is_signalled = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        # Ansible's own handlers would end the worker at once, with the Lease still held.
        previous_handlers = {
            number: signal.signal(number, self._handle_signal) for number in (signal.SIGTERM, signal.SIGINT)
        }
        finished = threading.Event()
        threading.Thread(target=self._kill_after_grace_period, args=(finished,), daemon=True).start()
        try:
            return super().run(tmp, task_vars)
        finally:
            finished.set()
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def stop_reason(self) -> str:
        return "The task received a signal to stop." if self._is_signalled else super().stop_reason()

    def local_params(self, params: Json) -> Json:
        modules = [
            {name: self._resolve_src(arguments) for name, arguments in entry.items()} for entry in params["modules"]
        ]
        return {**params, "modules": modules}

    def remote_arguments(self, arguments: Json) -> Json:
        raise FleetError("replay runs on the controller, so it needs the local connection. Nothing was changed.")

    def _resolve_src(self, arguments: Any) -> Any:
        if isinstance(arguments, dict) and isinstance(arguments.get("src"), str):
            return super().local_params(arguments)
        return arguments

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        self._is_signalled = True

    def _kill_after_grace_period(self, finished: threading.Event) -> None:
        """Kill a worker that hangs, as in a credential helper, so that it does not outlive ansible-playbook."""
        while not self.stop_reason():
            if finished.wait(1):
                return
        if not finished.wait(_GRACE_SECONDS):
            # The worker leads a process group of its own.
            os.killpg(os.getpid(), signal.SIGKILL)
