"""This module defines the parts of the Kubernetes pod API that a spec can hold."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, model_validator

from .base import Section
from .scalars import Count, LabelKey, LabelValue, Quantity, Text, matching, one_of, parse_quantity

PositiveInt = Annotated[int, Field(ge=1)]


class EnvVar(Section):
    name: Annotated[Text, matching(r"[ -<>-~]+", "a variable name")]
    value: Text = ""


class Resources(Section):
    """These requests and limits apply to each container of the operand."""

    limits: dict[LabelKey, Quantity] = {}
    requests: dict[LabelKey, Quantity] = {}

    @model_validator(mode="after")
    def _reject_requests_above_limits(self) -> Self:
        for name in sorted(self.requests.keys() & self.limits.keys()):
            if parse_quantity(self.requests[name]) > parse_quantity(self.limits[name]):
                raise ValueError(
                    f"requests.{name} ({self.requests[name]}) is above limits.{name} ({self.limits[name]})"
                )
        return self


class Toleration(Section):
    key: LabelKey = ""
    operator: Annotated[Text, one_of("Equal", "Exists")] = ""
    value: LabelValue = ""
    effect: Annotated[Text, one_of("NoSchedule", "PreferNoSchedule", "NoExecute")] = ""
    toleration_seconds: int | None = None

    @model_validator(mode="after")
    def _reject_conflicting_fields(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value")
        if self.operator != "Exists" and not self.key:
            raise ValueError("a toleration without a key needs operator Exists")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect NoExecute")
        return self


class Probe(Section):
    """These settings control the timing of a probe."""

    initial_delay_seconds: Count | None = None
    period_seconds: PositiveInt | None = None
    timeout_seconds: PositiveInt | None = None
    success_threshold: PositiveInt | None = None
    failure_threshold: PositiveInt | None = None


class SecurityProfile(Section):
    type: Annotated[Text, one_of("Localhost", "RuntimeDefault", "Unconfined")]
    localhost_profile: Text = ""


class SeLinuxOptions(Section):
    level: Text = ""
    role: Text = ""
    type: Text = ""
    user: Text = ""


class Sysctl(Section):
    name: Text
    value: Text


class WindowsOptions(Section):
    gmsa_credential_spec: Text = ""
    gmsa_credential_spec_name: Text = ""
    host_process: bool | None = None
    run_as_user_name: Text = ""


class PodSecurityContext(Section):
    app_armor_profile: SecurityProfile | None = None
    fs_group: int | None = None
    fs_group_change_policy: Text = ""
    run_as_group: int | None = None
    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    se_linux_change_policy: Text = ""
    se_linux_options: SeLinuxOptions | None = None
    seccomp_profile: SecurityProfile | None = None
    supplemental_groups: list[int] = []
    supplemental_groups_policy: Text = ""
    sysctls: list[Sysctl] = []
    windows_options: WindowsOptions | None = None
