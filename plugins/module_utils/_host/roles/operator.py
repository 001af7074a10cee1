"""This module plans the operator role's systemd unit, which runs the same role with the host's own Ansible."""

from __future__ import annotations

import hashlib
import json
import os
import pwd
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from .. import systemd
from ..base import HostError
from ..commands import try_run
from ..files import HEADER, File
from . import services
from .plan import Host, PendingMarker, Plan, write_steps
from .variables import Operator

UNIT = "gpufleet-operator.service"
# Settings that change often are kept in these files, because a changed unit file needs a daemon-reload.
_VARIABLES, _ENVIRONMENT = Path("/etc/gpufleet/operator.yml"), Path("/etc/gpufleet/operator.env")
_CHANGED = PendingMarker("operator")
_COLLECTION = "ansible_collections/gpufleet/nvidia"
_BASE_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "ANSIBLE_LOCALHOST_WARNING": "false",
    "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false",
    # By default, ansible-playbook polls its worker a thousand times a second.
    "ANSIBLE_INTERNAL_POLL_INTERVAL": "0.1",
}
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


def plan(params: Operator, host: Host) -> Plan:
    if params.state == "absent":
        return Plan(services.uninstall_steps(UNIT, host, _VARIABLES, _ENVIRONMENT))
    user, python = _find_user(params), params.python or sys.executable
    collections = _find_collections(params, user)
    kubeconfig = params.kubeconfig or f"{user.pw_dir}/.kube/config"
    environment = {
        **_BASE_ENVIRONMENT,
        "ANSIBLE_COLLECTIONS_PATH": str(collections),
        "KUBECONFIG": kubeconfig,
        # Without a fixed context, `kubectl config use-context` would move the operator to another cluster.
        "K8S_AUTH_CONTEXT": _resolve_context(params, user, python, kubeconfig),
        **params.environment,
    }
    checksum_comment = (
        f"# The collection's checksum, so that a new one restarts the unit: {_checksum(collections / _COLLECTION)}"
    )
    files = [
        File(_VARIABLES, f"{HEADER}{checksum_comment}\n{json.dumps(params.loop, indent=2)}\n"),
        File(_ENVIRONMENT, HEADER + _environment_lines(environment), 0o600, show_diff=False),
    ]
    steps = write_steps(files, _CHANGED)
    steps += map(_CHANGED.set_before, services.install_steps(UNIT, _unit_file(user.pw_name, python), host))
    if steps or _CHANGED or not systemd.unit(UNIT).is_active:
        steps.append(_CHANGED.clear_after(services.start_step(UNIT)))
    target = f"for the context {environment['K8S_AUTH_CONTEXT']} of {kubeconfig}"
    return Plan(steps, lambda: f"{UNIT} runs as {user.pw_name}, {target}. Follow it with journalctl -fu {UNIT}.")


def _unit_file(user: str, python: str) -> str:
    """Return the unit file.

    On SIGTERM, ansible-playbook exits before its worker has released the Lease. systemd waits for both processes.
    """
    return f"""\
[Unit]
Description=Keeps a Kubernetes cluster's GPU operands converged
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
NotifyAccess=all
User={user}
EnvironmentFile={_ENVIRONMENT}
RuntimeDirectory=gpufleet-operator
RuntimeDirectoryMode=0700
Environment=TMPDIR=/run/gpufleet-operator
ExecStart={python} -m ansible playbook gpufleet.nvidia.operator --extra-vars @{_VARIABLES}
SyslogIdentifier=gpufleet-operator
Restart=always
RestartSec=5
WatchdogSec=300
WatchdogSignal=SIGTERM
TimeoutStopSec=30
"""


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
    match = re.search(r'(?m)^K8S_AUTH_CONTEXT="(.*)"$', text)
    return re.sub(r"\\(.)", r"\1", match[1]) if match and _environment_lines({"KUBECONFIG": kubeconfig}) in text else ""


def _environment_lines(values: Mapping[str, str]) -> str:
    escaped = {name: re.sub(r'["\\$`]', r"\\\g<0>", value) for name, value in values.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def _checksum(collection: Path) -> str:
    digest = hashlib.sha256()
    for pattern in ("plugins/**/*.py", "roles/operator/**/*.yml", "playbooks/operator.yml"):
        for path in sorted(collection.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
