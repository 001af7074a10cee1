"""This plugin profiles the main thread of a playbook's worker by CPU time, from SIGUSR1 until SIGUSR2."""

import cProfile
import os
import signal
import time
from pathlib import Path

from ansible.plugins.callback import CallbackBase


def _listen():
    profile, folder = cProfile.Profile(time.thread_time), Path(os.environ["BENCH_PROFILES"])

    def write(*_):
        profile.dump_stats(folder / "unfinished.prof")
        profile.clear()
        (folder / "unfinished.prof").rename(folder / "last.prof")

    signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
    signal.signal(signal.SIGUSR2, write)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "profile_workers"

    def v2_playbook_on_start(self, playbook):
        os.register_at_fork(after_in_child=_listen)
