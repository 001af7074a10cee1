"""The variables of each role and playbook. The controller can check them all before any host is touched."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..mig_config import parse
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY
from .runtimes import UNITS
from .selection import AUTO
from .settings import Settings


class Driver(NamedTuple):
    state: str
    version: str
    kernel_modules: str
    source: str
    repository: str
    repository_key: str
    epel_repository: str
    # None keeps those that the host has.
    module_options: dict[str, str] | None
    persistence_mode: bool
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> Driver:
        if given.raw("version") == "latest":
            raise given.refusal("version", "cannot be latest. Set driver_state=latest")
        options = given.assignments("module_options", r"[\w=;:,./+-]+", "values without spaces or quotes")
        return cls(
            given.choice("state", "present", "latest", "absent"),
            given.text("version", r"[1-9]\d\d(\.\d+){0,2}", "a branch, as 580, or a version, as 580.105.08"),
            given.choice("kernel_modules", AUTO, OPEN, PROPRIETARY),
            given.choice("source", AUTO, NVIDIA, DISTRIBUTION),
            given.url("repository"),
            given.url("repository_key"),
            given.url("epel_repository") or "https://dl.fedoraproject.org/pub/epel",
            None if given.raw("module_options") is None else options,
            given.flag("persistence_mode", unset=True),
            given.flag("allow_reboot"),
            given.flag("allow_disruption"),
        )


class FabricManager(NamedTuple):
    config: dict[str, str]
    imex: str
    imex_nodes: list[str]
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> FabricManager:
        return cls(
            given.assignments("config", r"[^\x00-\x1f\x7f]*", "values of one line"),
            given.choice("imex", AUTO, "host", "masked", "unmanaged"),
            given.texts("imex_nodes", r"[0-9A-Za-z][0-9A-Za-z.:_-]*|::[0-9A-Fa-f:]+", "addresses or host names"),
            given.seconds("timeout", unset=600),
            given.flag("allow_disruption"),
        )


class Sentinel(NamedTuple):
    state: str
    wait: bool
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> Sentinel:
        state, timeout = given.choice("state", "present", "absent"), given.seconds("timeout", unset=600)
        return cls(state, given.flag("wait", unset=True), timeout, given.flag("allow_disruption"))


class ContainerToolkit(NamedTuple):
    state: str
    version: str
    runtimes: list[str]
    set_as_default: bool
    repository: str
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> ContainerToolkit:
        return cls(
            given.choice("state", "present", "latest", "absent"),
            given.text("version", r"\d+\.\d+\.\d+(-\d+)?", "a version, as 1.20.0").partition("-")[0],
            given.texts("runtimes", "|".join(UNITS), ", ".join(UNITS)),
            given.flag("set_as_default"),
            given.url("repository"),
            given.seconds("timeout", unset=120),
            given.flag("allow_disruption"),
        )


class Mig(NamedTuple):
    state: str
    # Entries in mig-parted's format.
    config: Any
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> Mig:
        if (config := given.raw("config")) is not None:
            parse(config, given.name("config"))
        state = given.choice("state", "present", "absent")
        return cls(state, config, given.flag("allow_reboot"), given.flag("allow_disruption"))


class Operator(NamedTuple):
    state: str
    user: str
    python: str
    collections_path: str
    kubeconfig: str
    context: str
    environment: dict[str, str]
    # For the role as the unit runs it, which checks them closely.
    loop: dict[str, str]
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> Operator:
        line, word = r"[^\x00-\x1f\x7f]*", r"[\w.:-]+"
        passed_on = ("namespace", "listen_address", "listen_port", "lease_namespace", "lease_duration")
        return cls(
            given.choice("state", "present", "absent"),
            given.text("user", r"\w[\w.@-]*", "a user's name"),
            given.text("python", r"/[\w./+-]+", "an absolute path without spaces"),
            given.text("collections_path", f"/{line}", "an absolute path"),
            given.text("kubeconfig", f"/{line}", "an absolute path"),
            given.text("context", line, "the name of a context"),
            given.assignments("environment", line, "values of one line"),
            {given.name(key): text for key in passed_on if (text := given.text(key, word, "one word or number"))},
            given.flag("allow_disruption"),
        )


class Hosts(NamedTuple):
    container_toolkit: bool
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, given: Settings) -> Hosts:
        consents = given.flag("allow_reboot"), given.flag("allow_disruption")
        return cls(given.flag("container_toolkit", unset=True), *consents)


class Upgrade(NamedTuple):
    # None leaves it to the host.
    drain: bool | None
    rollback: bool
    serial: str
    wait_timeout: int

    @classmethod
    def read(cls, given: Settings) -> Upgrade:
        return cls(
            None if given.raw("drain") is None else given.flag("drain"),
            given.flag("rollback"),
            given.text("serial", r"[1-9]\d{0,5}%?", "a number of hosts, or a share such as 10%") or "1",
            given.seconds("wait_timeout", unset=86400),
        )


# By their prefix.
KINDS: dict[str, Any] = {
    "driver": Driver,
    "fabric_manager": FabricManager,
    "sentinel": Sentinel,
    "container_toolkit": ContainerToolkit,
    "mig": Mig,
    "operator": Operator,
    "hosts": Hosts,
    "upgrade": Upgrade,
}
