"""This module holds the operator role's settings for its Deployment. Unlike a spec, they are stored nowhere else."""

from __future__ import annotations

from dataclasses import dataclass

from ..._common.data import Json


@dataclass(frozen=True)
class OperatorPod:
    image: str
    replicas: int
    resources: Json
    environment: dict[str, str]
    # This is merged over the default pod template.
    pod_template: Json
    # These are passed to the role inside the pod as variables with the prefix `operator_`.
    listen_address: str
    listen_port: int
    lease_namespace: str
    lease_duration: int
