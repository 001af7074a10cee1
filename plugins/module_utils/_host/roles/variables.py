"""This module defines the variables of each role and playbook.

The controller validates them all before it contacts any host.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..mig_config import parse
from ..systemd import RUNTIMES
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY
from .selection import AUTO, DKMS, PRECOMPILED
from .settings import Settings


class Driver(NamedTuple):
    state: str
    version: str
    kernel_modules: str
    source: str
    build: str
    repository: str
    repository_key: str
    epel_repository: str
    # None keeps the options that the host already has.
    module_options: dict[str, str] | None
    persistence_mode: bool
    # None leaves nvidia_peermem as it is.
    peermem: bool | None
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Driver:
        if settings.raw("version") == "latest":
            raise settings.invalid("version", "cannot be latest. Set driver_state=latest")
        options = settings.text_mapping("module_options", r"[\w=;:,./+-]+", "values without spaces or quotes")
        return cls(
            settings.choice("state", "present", "latest", "unmanaged", "absent"),
            settings.text("version", r"[1-9]\d\d(\.\d+){0,2}", "a branch such as 580, or a version such as 580.105.08"),
            settings.choice("kernel_modules", AUTO, OPEN, PROPRIETARY),
            settings.choice("source", AUTO, NVIDIA, DISTRIBUTION),
            settings.choice("build", AUTO, DKMS, PRECOMPILED),
            settings.url("repository"),
            settings.url("repository_key"),
            settings.url("epel_repository") or "https://dl.fedoraproject.org/pub/epel",
            None if settings.raw("module_options") is None else options,
            settings.flag("persistence_mode", default=True),
            None if settings.raw("peermem") is None else settings.flag("peermem"),
            settings.flag("allow_reboot"),
            settings.flag("allow_disruption"),
        )


class FabricManager(NamedTuple):
    config: dict[str, str]
    imex: str
    imex_nodes: list[str]
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> FabricManager:
        return cls(
            settings.text_mapping("config", r"[^\x00-\x1f\x7f]*", "single-line values"),
            settings.choice("imex", AUTO, "host", "masked", "unmanaged"),
            settings.text_list("imex_nodes", r"[0-9A-Za-z][0-9A-Za-z.:_-]*|::[0-9A-Fa-f:]+", "addresses or host names"),
            settings.seconds("timeout", default=600),
            settings.flag("allow_disruption"),
        )


class Sentinel(NamedTuple):
    state: str
    wait: bool
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Sentinel:
        state, timeout = settings.choice("state", "present", "absent"), settings.seconds("timeout", default=600)
        return cls(state, settings.flag("wait", default=True), timeout, settings.flag("allow_disruption"))


class ContainerToolkit(NamedTuple):
    state: str
    version: str
    runtimes: list[str]
    set_as_default: bool
    repository: str
    timeout: int
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> ContainerToolkit:
        return cls(
            settings.choice("state", "present", "latest", "absent"),
            settings.text("version", r"\d+\.\d+\.\d+(-\d+)?", "a version such as 1.20.0").partition("-")[0],
            settings.text_list("runtimes", "|".join(RUNTIMES), ", ".join(RUNTIMES)),
            settings.flag("set_as_default"),
            settings.url("repository"),
            settings.seconds("timeout", default=120),
            settings.flag("allow_disruption"),
        )


class Dcgm(NamedTuple):
    state: str
    version: str
    repository: str
    repository_key: str
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Dcgm:
        return cls(
            settings.choice("state", "present", "latest", "absent"),
            settings.text("version", r"4(\.\d+){0,2}", "a version of DCGM 4, such as 4.4.1, or its beginning"),
            settings.url("repository"),
            settings.url("repository_key"),
            settings.flag("allow_disruption"),
        )


class Mig(NamedTuple):
    state: str
    # The config is a list of entries in mig-parted's format.
    config: Any
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Mig:
        if (config := settings.raw("config")) is not None:
            parse(config, settings.name("config"))
        state = settings.choice("state", "present", "absent")
        return cls(state, config, settings.flag("allow_reboot"), settings.flag("allow_disruption"))


class Operator(NamedTuple):
    state: str
    user: str
    python: str
    collections_path: str
    kubeconfig: str
    context: str
    environment: dict[str, str]
    # These variables are passed on to the role that the unit runs, which validates them fully.
    loop: dict[str, str]
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Operator:
        line, word = r"[^\x00-\x1f\x7f]*", r"[\w.:-]+"
        passed_on = ("namespace", "listen_address", "listen_port", "lease_namespace", "lease_duration")
        return cls(
            settings.choice("state", "present", "absent"),
            settings.text("user", r"\w[\w.@-]*", "a user name"),
            settings.text("python", r"/[\w./+-]+", "an absolute path without spaces"),
            settings.text("collections_path", f"/{line}", "an absolute path"),
            settings.text("kubeconfig", f"/{line}", "an absolute path"),
            settings.text("context", line, "the name of a context"),
            settings.text_mapping("environment", line, "single-line values"),
            {settings.name(key): text for key in passed_on if (text := settings.text(key, word, "one word or number"))},
            settings.flag("allow_disruption"),
        )


class Hosts(NamedTuple):
    container_toolkit: bool
    dcgm: bool
    allow_reboot: bool
    allow_disruption: bool

    @classmethod
    def read(cls, settings: Settings) -> Hosts:
        consents = settings.flag("allow_reboot"), settings.flag("allow_disruption")
        return cls(settings.flag("container_toolkit", default=True), settings.flag("dcgm"), *consents)


# This maps each prefix of variable names to the class that reads those variables.
VARIABLES_BY_PREFIX: dict[str, Any] = {
    "driver": Driver,
    "fabric_manager": FabricManager,
    "sentinel": Sentinel,
    "container_toolkit": ContainerToolkit,
    "dcgm": Dcgm,
    "mig": Mig,
    "operator": Operator,
    "hosts": Hosts,
}
