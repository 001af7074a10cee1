"""This module plans the operator role's systemd unit, which runs the same role with the host's own Ansible."""

from __future__ import annotations

import hashlib
import os
import pwd
import re
import sys
from pathlib import Path

from ..base import HostError, Json
from ..commands import try_run
from . import units
from .markers import PendingMarker
from .plan import Host, Plan
from .variables import Operator

UNIT = "gpufleet-operator.service"
# Settings that change often are kept in these files, because a changed unit file needs a daemon-reload.
_VARIABLES, _ENVIRONMENT = Path("/etc/gpufleet/operator.yml"), Path("/etc/gpufleet/operator.env")
_CHANGED = PendingMarker("operator")
_COLLECTION = "ansible_collections/gpufleet/nvidia"
# This script prints only the type of an error, because the error's text can quote the kubeconfig.
_PROBE = """
import os, sys
try:
    import ansible.release, kubernetes, prometheus_client, pydantic, yaml
except ImportError as error:
    sys.exit("it lacks the Python package " + error.name)
try:
    # As in kubectl, the first file that has a current context decides.
    files = (yaml.safe_load(open(path, "rb")) or {} for path in sys.argv[1].split(":") if os.path.exists(path))
    print(sys.argv[2] or next(filter(None, (file.get("current-context") for file in files))))
except Exception as error:
    sys.exit("it finds no current context in " + sys.argv[1] + " (" + type(error).__name__ + ")")
"""


def resolve(params: Operator) -> Json:
    """Return what the unit's files need, with the host's own defaults. Raise HostError if the unit could not run."""
    user, python = _find_user(params), params.python or sys.executable
    collections = _find_collections(params, user)
    kubeconfig = params.kubeconfig or f"{user.pw_dir}/.kube/config"
    return {
        "user": user.pw_name,
        "python": python,
        "collections_path": str(collections),
        "collection_checksum": _checksum(collections / _COLLECTION),
        "kubeconfig": kubeconfig,
        "context": _resolve_context(params, user, python, kubeconfig),
    }


def plan(params: Operator, host: Host) -> Plan:
    role_plan = Plan()
    if params.state == "absent":
        units.plan_removal(role_plan, UNIT, _VARIABLES, _ENVIRONMENT)
        return role_plan
    written = [path for path in (_VARIABLES, _ENVIRONMENT) if role_plan.write_if_outdated(host, path, _CHANGED)]
    role_plan.details["unit"] = units.plan_own_service(role_plan, host, UNIT, _CHANGED, restart=bool(written))
    return role_plan


def _find_user(params: Operator) -> pwd.struct_passwd:
    name = params.user or os.environ.get("SUDO_USER") or "root"
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise HostError(f"operator_user: there is no user {name}. Nothing was changed.") from None


def _find_collections(params: Operator, user: pwd.struct_passwd) -> Path:
    default_paths = [f"{user.pw_dir}/.ansible/collections", "/usr/share/ansible/collections"]
    paths = [params.collections_path] if params.collections_path else default_paths
    for path in paths:
        if Path(path, _COLLECTION, "playbooks/operator.yml").exists():
            return Path(path)
    raise HostError(
        f"The collection is not in {' or '.join(paths)}. Install it on this host, or set operator_collections_path. "
        "Nothing was changed."
    )


def _resolve_context(params: Operator, user: pwd.struct_passwd, python: str, kubeconfig: str) -> str:
    """Return the requested context, or else the one that the unit already has, or else the kubeconfig's current one."""
    command = (
        "--user",
        user.pw_name,
        "--",
        python,
        "-c",
        _PROBE,
        kubeconfig,
        params.context or _pinned_context(kubeconfig),
    )
    result = try_run("runuser", *command, env=params.environment)
    if result.returncode:
        raise HostError(
            f"{python} cannot run the operator as {user.pw_name}:{result.output_tail}\nNothing was changed. It needs "
            "ansible-core, the packages of meta/requirements.txt and a kubeconfig. Set operator_python, "
            "operator_kubeconfig or operator_user."
        )
    return result.stdout.strip()


def _pinned_context(kubeconfig: str) -> str:
    """Return the context in the unit's environment file, if that file is for the same kubeconfig."""
    text = _ENVIRONMENT.read_text() if _ENVIRONMENT.exists() else ""
    values = {name: re.sub(r"\\(.)", r"\1", value) for name, value in re.findall(r'(?m)^(\w+)="(.*)"$', text)}
    return values.get("K8S_AUTH_CONTEXT", "") if values.get("KUBECONFIG") == kubeconfig else ""


def _checksum(collection: Path) -> str:
    digest = hashlib.sha256()
    for pattern in ("plugins/**/*.py", "roles/operator/**/*.yml", "playbooks/operator.yml"):
        for path in sorted(collection.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
