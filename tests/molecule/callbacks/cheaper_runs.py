"""This plugin saves CPU in a scenario's playbook runs, without changing what they do."""

import gc
import os
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import filter_loader, test_loader


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "cheaper_runs"

    def v2_playbook_on_start(self, playbook):
        # The runs share the modules that Ansible has packed, at half a second each. Ansible locks each file.
        shared = Path(os.environ.get("LAB_SHARED") or os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "packed_modules")
        shared.mkdir(exist_ok=True)
        Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(shared)
        # Ansible forks a worker for each task, which would import these again, and collect the parent's objects.
        test_loader.get("ansible.builtin.defined")
        filter_loader.get("ansible.builtin.default")
        gc.freeze()
