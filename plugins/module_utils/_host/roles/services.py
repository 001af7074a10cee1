"""Steps with systemd: units that make way for a change, and the units that we install."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import agent, systemd
from ..base import HostError, last_lines, listed
from ..commands import run
from ..files import HEADER, File
from .host import Host
from .plan import Due, Plan, Step, writing

UNIT_DIRECTORY = Path("/etc/systemd/system")
AT_BOOT = UNIT_DIRECTORY / "multi-user.target.wants"
# Pods must not start ahead of what our units do at boot.
BEFORE_WORKLOADS = f"Before={' '.join(systemd.KUBELETS)}"
PAUSED, AGENT_CHANGED = Due("paused"), Due("agent")


def pausing(units: Sequence[systemd.Unit]) -> list[Step]:
    names = [unit.name for unit in units]

    def pause() -> None:
        PAUSED.add(*names)
        systemd.systemctl("stop", *names)

    return [Step(f"stop {_short(names)}", pause)] if names else []


def resuming(units: Sequence[systemd.Unit], plan: Plan) -> list[Step]:
    """Also those that an earlier run did not get to."""
    names = list(dict.fromkeys([*PAUSED.items, *(unit.name for unit in units)]))
    return [Step(f"start {_short(names)} again", partial(resume, plan))] if names else []


def resume(plan: Plan) -> None:
    """A unit that does not come back is for the checks that follow to judge."""
    units = systemd.units(*PAUSED.items) if PAUSED.items else []
    names = [unit.name for unit in units if unit.exists and not unit.is_masked]
    if names and not systemd.start(*names):
        failed = [unit.name for unit in systemd.units(*names) if not unit.is_running]
        plan.warnings += [f"{_short(failed)} did not start again."] if failed else []
    PAUSED.clear()


def reloading(host: Host) -> Step:
    return Step("make systemd read its units again", reload, host.by_a_reload)


def reloading_if_harmless(host: Host) -> list[Step]:
    """For a change that matters only from the next boot on."""
    return [] if host.by_a_reload.victims() else [reloading(host)]


def reload() -> None:
    run("systemctl", "daemon-reload")


def enabling(name: str, host: Host) -> Step:
    def enable() -> None:
        # Unlike `enable`, this also takes a unit without an [Install] section, as Ubuntu's persistenced is.
        systemd.systemctl("add-wants", "multi-user.target", name)
        # Otherwise systemctl would urge the administrator to reload, perhaps at a worse time.
        for step in reloading_if_harmless(host):
            step.do()

    return Step(f"enable {name}", enable)


def drop_in(unit: str, text: str | None) -> File:
    return File(UNIT_DIRECTORY / f"{unit}.d" / "gpufleet.conf", text and HEADER + text)


def releasing(*names: str) -> list[Step]:
    """Undoes what the roles did to NVIDIA's own units."""
    links = [Step(f"disable {name}", (AT_BOOT / name).unlink) for name in names if (AT_BOOT / name).is_symlink()]
    return links + writing(drop_in(name, None) for name in names)


def is_installed(name: str) -> bool:
    """Of our own. systemd remembers a unit whose file has gone."""
    return (UNIT_DIRECTORY / name).exists()


def installing(name: str, sections: str, host: Host) -> list[Step]:
    """systemd finds a new unit by itself, so only a changed one takes a reload."""
    unit, due = systemd.unit(name), Due(f"reload-{name}")
    text = f"{HEADER}{sections}\n[Install]\nWantedBy=multi-user.target\n"
    steps = writing([File(UNIT_DIRECTORY / name, text)], due if unit.exists else None)
    if (steps and unit.exists) or due:
        steps.append(due.settled_by(reloading(host)))
    return steps + ([] if unit.is_enabled else [enabling(name, host)])


def uninstalling(name: str, host: Host, *files: Path) -> list[Step]:
    steps = writing(File(path, None, is_shown=False) for path in files)
    if not is_installed(name):
        return steps

    def remove() -> None:
        systemd.systemctl("disable", "--now", name)
        with suppress(HostError):
            systemd.systemctl("reset-failed", name)
        File(UNIT_DIRECTORY / name, None).write()

    is_last = not any(is_installed(other) for other in (systemd.SENTINEL, systemd.MIG) if other != name)
    unused = [File(path, None, is_shown=False) for path in (agent.ARCHIVE, agent.BINDING) if is_last]
    return [Step(f"remove {name}", remove), *steps, *writing(unused), *reloading_if_harmless(host)]


def starting(name: str) -> Step:
    def start() -> None:
        if not systemd.start(name, afresh=True):
            raise HostError(f"Its log says:{last_lines(systemd.journal(systemd.unit(name)))}")

    return Step(f"start {name}", start)


def installing_agent(host: Host) -> list[Step]:
    files = (
        File(path, (host.sent / path.name).read_bytes(), is_shown=False) for path in (agent.ARCHIVE, agent.BINDING)
    )
    return writing(files, AGENT_CHANGED)


def agent_command(job: str) -> str:
    if not re.fullmatch(r"[\w./+-]+", sys.executable):
        raise HostError(f"A systemd unit cannot run the Python at {sys.executable}. Choose one with a plain path.")
    return f"{sys.executable} -I -S {agent.ARCHIVE} {job}"


def _short(names: Sequence[str]) -> str:
    return listed((name.removesuffix(".service") for name in names), most=20)
