"""This module implements the private module _host_role, from its options to its result."""

from __future__ import annotations

import os
import re
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ansible.module_utils.basic import AnsibleModule

from .. import systemd
from ..base import HostError, Json, read_text
from ..facts import hostname
from . import container_toolkit, driver, fabric_manager, mig, operator, sentinel
from .plan import Host, Plan, execute
from .settings import Settings
from .variables import VARIABLES_BY_PREFIX

PLANNERS: dict[str, Callable[[Any, Host], Plan]] = {
    "driver": driver.plan,
    "fabric_manager": fabric_manager.plan,
    "sentinel": sentinel.plan,
    "container_toolkit": container_toolkit.plan,
    "mig": mig.plan,
    "operator": operator.plan,
}


def run_role(module: AnsibleModule) -> Json:
    settings = Settings(module.params["role"], {**module.params["settings"], **module.params["secrets"]})
    module.no_log_values.update(_passwords(module.params["settings"]))
    params = VARIABLES_BY_PREFIX[settings.role].read(settings)
    if os.geteuid():
        raise HostError(f"The role {settings.role} needs root, even in check mode. Use become.")
    # Package managers download as another user, who must be able to read the files that we write for them.
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="gpufleet-") as directory:
        scratch = Path(directory)
        scratch.chmod(0o755)
        with zipfile.ZipFile(module.params["bundle"]) as bundle:
            bundle.extractall(scratch / "bundle")
        missing_consent = "" if params.allow_disruption else settings.name("allow_disruption")
        host = Host(scratch / "bundle", scratch, module.check_mode, missing_consent)
        has_work = host.facts["has_gpu"] or settings.role == "operator"
        plan = PLANNERS[settings.role](params, host) if has_work else Plan(notes=["This host has no GPU."])
        result = execute(plan, host)
    if result.get("failed"):
        return result
    for warning in plan.warnings:
        module.warn(warning)
    identity = _host_identity() if host.facts["has_gpu"] else {}
    return {"disrupts": False, **result, **identity, "has_gpu": host.facts["has_gpu"]}


def _host_identity() -> Json:
    has_kubelet = any(unit.is_running or unit.is_enabled for unit in systemd.units(*systemd.KUBELETS))
    return {
        "boot_id": read_text(Path("/proc/sys/kernel/random/boot_id")),
        "hostname": hostname(),
        "has_kubelet": has_kubelet,
    }


def _passwords(values: Json) -> set[str]:
    """Return the passwords in the URLs among the values. A token often stands alone, in place of the user name."""
    passwords = {
        secret
        for value in values.values()
        for secret in re.findall(r"://(?:[^/@:]*:(?=\S+@)|(?=[^/]+@))(\S+)@", str(value))
    }
    return passwords | set(map(unquote, passwords))
