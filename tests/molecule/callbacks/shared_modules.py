"""This plugin saves CPU in a scenario's playbook runs, without changing what they do."""

import os
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "shared_modules"

    def v2_playbook_on_start(self, playbook):
        # The runs share the modules that Ansible has packed, at half a second each. Ansible locks each file.
        shared = Path(os.environ.get("LAB_SHARED") or os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "packed_modules")
        shared.mkdir(exist_ok=True)
        Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(shared)
