"""This module runs Ansible's commands as a user would, without the caller's own configuration."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHECKOUT = ROOT / "playbooks" / "collections"
# Some Pythons come without bytecode for the standard library, and must be allowed to write it.
_NOT_INHERITED = ("ANSIBLE_", "K8S_AUTH_", "KUBE", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
# These variables save CPU in a playbook's run, without changing what it does. The benchmarks and the demo do without.
CHEAPER = {"ANSIBLE_CALLBACK_PLUGINS": ROOT / "tests/lab/callbacks", "ANSIBLE_INTERNAL_POLL_INTERVAL": 0.01}


def environment(collections=CHECKOUT, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_COLLECTIONS_PATH": str(collections),
        "ANSIBLE_LOCALHOST_WARNING": "false",
        "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false",
        **{name: str(value) for name, value in variables.items()},
    }


def run(*command, cwd=ROOT, **variables):
    """Run the command and return the finished process, with both of its streams in `stdout`."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def install(directory):
    """Build the collection and install it under `directory`. Return the collections path."""
    path = directory / "collections"
    built = run("ansible-galaxy", "collection", "build", "--output-path", directory, collections=path)
    assert built.returncode == 0, built.stdout
    installed = run(
        "ansible-galaxy", "collection", "install", *directory.glob("*.tar.gz"), "-p", path, collections=path
    )
    assert installed.returncode == 0, installed.stdout
    return path


@cache
def pages(collections, kind="module"):
    """Return the ansible-doc page of each plugin or role of this kind, by name."""
    folder = ROOT / {"module": "plugins/modules", "role": "roles"}.get(kind, f"plugins/{kind}")
    names = [f"gpufleet.nvidia.{path.stem}" for path in folder.iterdir() if not path.name.startswith("__")]
    printed = run("ansible-doc", "--json", "--type", kind, *names, collections=collections).stdout
    return json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]


def documentation(name, collections, kind="module"):
    return pages(collections, kind)[name]


def traits(options):
    """Return the properties of each option that both a module's documentation and its argument spec define."""
    wanted = ("type", "default", "choices", "aliases", "required")
    return {name: {key: spec[key] for key in wanted if key in spec} for name, spec in options.items()}


def start(*command, log, **variables):
    """Start the command and return its process. Both of its streams go to the file `log`."""
    with open(log, "w") as file:
        words, env = [str(word) for word in command], environment(**variables)
        return subprocess.Popen(words, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def workers_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def is_running(pid):
    """Return True if the process exists and is not a zombie."""
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_text())
    except OSError:
        return False
