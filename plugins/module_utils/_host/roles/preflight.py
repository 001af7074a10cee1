"""This module runs a role's planner for its module ROLE_plan_info."""

from __future__ import annotations

import os
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.parameters import remove_values

from ..agent import NVML_TIMEOUT
from ..base import HostError, Json, read_text
from ..commands import output_of
from ..facts import gather_facts
from ..tasks import run_on_host
from .plan import Host, Plan
from .settings import Settings, passwords_in

# With Ansible's own prefix, a warning stays within 120 columns.
_WARNING_WIDTH = 108
# The documentation fragment host_plan describes these.
PLAN_OPTIONS = {
    "checksums": {"type": "dict", "default": {}},
    "allow_disruption": {"type": "bool", "default": False},
    "nvml_binding": {"type": "path"},
}


@contextmanager
def hiding(module: AnsibleModule, secrets: set[str]) -> Iterator[None]:
    """Keep the secrets out of an error, and out of the options that the result repeats.

    no_log would mask them in a plan too, where a short password can be a part of a package's name.
    """
    module.no_log_values |= secrets
    yield
    module.no_log_values -= secrets
    module.params = remove_values(module.params, secrets)


def run_preflight(
    options: Json, role: str, variables: Any, planner: Callable[[Any, Host], Plan], *, needs_gpu: bool = True
) -> None:
    """Exit the module with the role's plan. `variables` is the role's class in the module `variables`."""

    def task(module: AnsibleModule) -> Json:
        params = variables.read(Settings(role, module.params))
        if os.geteuid():
            raise HostError(f"The role {role} needs root, even in check mode. Use become.")
        # Package managers download as another user, who must be able to read the files that we write for them.
        os.umask(0o022)
        binding = module.params["nvml_binding"]
        if tomlkit := module.params.get("tomlkit"):
            sys.path.append(tomlkit)
        facts = gather_facts(Path("/"), binding, output_of, NVML_TIMEOUT)
        with tempfile.TemporaryDirectory(prefix="gpufleet-") as scratch:
            os.chmod(scratch, 0o755)
            host = Host(
                facts,
                binding,
                Path(scratch),
                module.params["checksums"],
                module.check_mode,
                module.params.get("fail_if_blocked", True),
            )
            plan = planner(params, host) if facts["has_gpu"] or not needs_gpu else Plan(notes=["This host has no GPU."])
        # The preview of an upgrade has the advice in its plan.
        advice = [] if host.is_preview and not host.fails_if_blocked else plan.advice
        # These name no host, so Ansible shows each once for all the hosts that have it.
        for warning in [*plan.warnings, *(item.explanation for item in advice if not item.blocks)]:
            module.warn(textwrap.fill(warning, _WARNING_WIDTH, break_long_words=False, break_on_hyphens=False))
        return {
            "changed": False,
            "has_gpu": facts["has_gpu"],
            "check_mode": module.check_mode,
            "state": getattr(params, "state", "present"),
            "boot_id": read_text(Path("/proc/sys/kernel/random/boot_id")),
            **plan.as_result(f"{role}_allow_disruption", has_consent=params.allow_disruption),
        }

    def discreet_task(module: AnsibleModule) -> Json:
        with hiding(module, passwords_in(module.params)):
            return task(module)

    run_on_host(AnsibleModule({**options, **PLAN_OPTIONS}, supports_check_mode=True), discreet_task)
