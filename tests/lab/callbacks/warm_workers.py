"""This plugin saves CPU in the worker that Ansible forks for each task, without changing what it does."""

import gc

from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import filter_loader, test_loader


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "warm_workers"

    def v2_playbook_on_start(self, playbook):
        # Each worker would import these again.
        test_loader.get("ansible.builtin.defined")
        filter_loader.get("ansible.builtin.default")
        # Its garbage collector would scan the parent's objects, and then those of each import.
        gc.freeze()
        gc.set_threshold(50_000)
