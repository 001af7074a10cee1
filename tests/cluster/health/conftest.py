import re
from datetime import datetime, timedelta

import pytest
import yaml

from plugins.module_utils._engine import reconcile
from plugins.module_utils._health import tasks

from ...lab.api import eventually
from ...lab.machines import change_machine
from ..support import Module
from .diagnoses import MANUAL

RULES = yaml.safe_load(re.search(r"(?ms)^rules:.*?(?=^```)", MANUAL)[0])["rules"]


@pytest.fixture
def doctor(lab):
    """Run fleet_info with only the permissions that the manual asks for."""
    metadata, role_ref = {"labels": {"lab": "doctor"}}, {"kind": "ClusterRole", "name": "doctor"}
    lab.api.create("ClusterRole", "doctor", metadata=metadata, rules=RULES)
    subjects = [{"kind": "User", "name": "limited"}]
    lab.api.create("ClusterRoleBinding", "doctor", metadata=metadata, roleRef=role_ref, subjects=subjects)
    module, kubeconfig = Module("fleet_info", lab), str(lab.plane.kubeconfig("limited"))
    eventually(lambda: not module.attempt(kubeconfig=kubeconfig).get("failed"), "the doctor's permissions")
    return lambda **params: module(kubeconfig=kubeconfig, **params)


@pytest.fixture
def set_clock(api, monkeypatch):
    """Return a function that sets the clock of the modules, and of the named machines, some minutes ahead."""

    def set_clock(minutes, *machines):
        class Later(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(minutes=minutes)

        for module in (tasks, reconcile):
            monkeypatch.setattr(module, "datetime", Later)
        for name in machines:
            change_machine(api, name, clock_offset=60 * minutes)

    return set_clock
