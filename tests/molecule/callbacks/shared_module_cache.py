"""This plugin lets a scenario's playbook runs share the modules that Ansible has packed, at half a second each."""

import os
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "shared_module_cache"

    def v2_playbook_on_start(self, playbook):
        shared = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "packed_modules")
        shared.mkdir(exist_ok=True)
        Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(shared)
