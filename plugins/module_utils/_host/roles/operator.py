"""The operator role's systemd unit, which runs the same role in the foreground with an Ansible that the host has."""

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
from ..commands import attempt
from ..files import HEADER, File
from . import services
from .host import Host
from .plan import Due, Plan, writing
from .variables import Operator

UNIT = "gpufleet-operator.service"
# Whatever changes often is in these, since a changed unit takes a reload of systemd.
_VARIABLES, _ENVIRONMENT = Path("/etc/gpufleet/operator.yml"), Path("/etc/gpufleet/operator.env")
_CHANGED = Due("operator")
_COLLECTION = "ansible_collections/gpufleet/nvidia"
_QUIET = {
    "LC_ALL": "C.UTF-8",
    "ANSIBLE_LOCALHOST_WARNING": "false",
    "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false",
    # ansible-playbook would ask its worker for a result a thousand times a second.
    "ANSIBLE_INTERNAL_POLL_INTERVAL": "0.1",
}
# Only the kind of an error is printed, since its text can quote the kubeconfig.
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


def plan(wishes: Operator, host: Host) -> Plan:
    if wishes.state == "absent":
        return Plan(services.uninstalling(UNIT, host, _VARIABLES, _ENVIRONMENT))
    user, python = _user(wishes), wishes.python or sys.executable
    collections = _collections(wishes, user)
    kubeconfig = wishes.kubeconfig or f"{user.pw_dir}/.kube/config"
    environment = {
        **_QUIET,
        "ANSIBLE_COLLECTIONS_PATH": str(collections),
        "KUBECONFIG": kubeconfig,
        # Or a `kubectl config use-context` would move the operator to another cluster at its next start.
        "K8S_AUTH_CONTEXT": _context(wishes, user, python, kubeconfig),
        **wishes.environment,
    }
    code = f"# The collection's checksum, so that a new one restarts the unit: {_checksum(collections / _COLLECTION)}"
    files = [
        File(_VARIABLES, f"{HEADER}{code}\n{json.dumps(wishes.loop, indent=2)}\n"),
        File(_ENVIRONMENT, HEADER + _assignments(environment), 0o600, is_shown=False),
    ]
    steps = writing(files, _CHANGED)
    steps += map(_CHANGED.caused_by, services.installing(UNIT, _unit(user.pw_name, python), host))
    if steps or _CHANGED or not systemd.unit(UNIT).is_active:
        steps.append(_CHANGED.settled_by(services.starting(UNIT)))
    where = f"for the context {environment['K8S_AUTH_CONTEXT']} of {kubeconfig}"
    return Plan(steps, lambda: f"{UNIT} runs as {user.pw_name}, {where}. Follow it with journalctl -fu {UNIT}.")


def _unit(user: str, python: str) -> str:
    """On SIGTERM ansible-playbook ends before its worker has freed the Lease. systemd waits for both."""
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


def _user(wishes: Operator) -> pwd.struct_passwd:
    name = wishes.user or os.environ.get("SUDO_USER") or "root"
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise HostError(f"operator_user: there is no user {name}. Nothing was changed.") from None


def _collections(wishes: Operator, user: pwd.struct_passwd) -> Path:
    usual = [f"{user.pw_dir}/.ansible/collections", "/usr/share/ansible/collections"]
    places = [wishes.collections_path] if wishes.collections_path else usual
    for place in places:
        if Path(place, _COLLECTION, "playbooks/operator.yml").exists():
            return Path(place)
    raise HostError(
        f"The collection is not in {' or '.join(places)}. Install it on this host, or set operator_collections_path. "
        "Nothing was changed."
    )


def _context(wishes: Operator, user: pwd.struct_passwd, python: str, kubeconfig: str) -> str:
    """The one that is given, or else the one that the unit has already, or else the kubeconfig's current one."""
    command = ("--user", user.pw_name, "--", python, "-c", _PROBE, kubeconfig, wishes.context or _pinned(kubeconfig))
    done = attempt("runuser", *command, env=wishes.environment)
    if done.status:
        raise HostError(
            f"{python} cannot run the operator as {user.pw_name}:{done.complaint}\nNothing was changed. It needs "
            "ansible-core, the packages of meta/requirements.txt and a kubeconfig. Set operator_python, "
            "operator_kubeconfig or operator_user."
        )
    return done.out.strip()


def _pinned(kubeconfig: str) -> str:
    text = _ENVIRONMENT.read_text() if _ENVIRONMENT.exists() else ""
    found = re.search(r'(?m)^K8S_AUTH_CONTEXT="(.*)"$', text)
    return re.sub(r"\\(.)", r"\1", found[1]) if found and _assignments({"KUBECONFIG": kubeconfig}) in text else ""


def _assignments(values: Mapping[str, str]) -> str:
    escaped = {name: re.sub(r'["\\$`]', r"\\\g<0>", value) for name, value in values.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def _checksum(collection: Path) -> str:
    digest = hashlib.sha256()
    for pattern in ("plugins/**/*.py", "roles/operator/**/*.yml", "playbooks/operator.yml"):
        for path in sorted(collection.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
